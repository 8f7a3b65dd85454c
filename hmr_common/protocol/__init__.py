"""What the members of a run say to each other, in which order, and what that discloses."""
