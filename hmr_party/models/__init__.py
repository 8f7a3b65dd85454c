"""Published models: exporting the party's own, and fetching its peers'."""
