"""One run at a party: the context that it has, the runner of its tasks, and what a method must give that runner."""
