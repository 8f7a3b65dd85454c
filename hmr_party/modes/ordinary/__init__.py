"""A party's side of an ordinary run, in which it publishes its own model and may send examples."""
