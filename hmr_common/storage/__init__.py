"""Files, folders and databases that are written whole, and kept from other users."""
