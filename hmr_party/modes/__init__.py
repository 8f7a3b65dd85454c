"""The two kinds of run, ordinary and private, behind the one interface in `base`."""
