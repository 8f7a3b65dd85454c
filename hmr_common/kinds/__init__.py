"""The kinds of input that a federation can hold. `catalogue` lists them."""
