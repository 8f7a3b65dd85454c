"""Whether figures from held-back rows will hold for new cases. Each party finds that out from its training rows."""
