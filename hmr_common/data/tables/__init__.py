"""A party's table, and a table to predict for."""
