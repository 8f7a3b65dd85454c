"""What parties, the scheduler and the front door share. Importing it loads nothing heavy."""

__version__ = "1.2.0"
