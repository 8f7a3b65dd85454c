"""One party: its learner, what it publishes, selects, sends and records."""
