"""From the parties' profiles to one schema, and what differs between them."""
