"""A finished run's figures, as result.json and report.html."""
