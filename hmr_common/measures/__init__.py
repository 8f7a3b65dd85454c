"""How good a model is on labelled rows, and how sure that is. Parties, reports and `hmr evaluate` all measure so."""
