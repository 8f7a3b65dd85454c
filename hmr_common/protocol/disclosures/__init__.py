"""What leaves a party: the one list of it, how to find it in a message, and how to say it."""
