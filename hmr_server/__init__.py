"""The scheduler: roster, turns and the budget ledger. It loads no numerical library."""
