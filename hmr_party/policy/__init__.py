"""What may leave a party: which rows, after whose review, and with how much noise."""
