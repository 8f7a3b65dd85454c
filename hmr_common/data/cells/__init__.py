"""From cells to values: a plan is settled for each column, and then each cell is read alone."""
