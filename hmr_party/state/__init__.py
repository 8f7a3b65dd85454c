"""What a party keeps in its folder."""
