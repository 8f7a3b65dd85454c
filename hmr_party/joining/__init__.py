"""A party's links to the other members of a run."""
