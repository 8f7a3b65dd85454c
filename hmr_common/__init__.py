"""What parties, the scheduler and the front door share. Importing it loads nothing heavy."""

import os

__version__ = "1.2.0"

# onnxruntime otherwise reports on its use to its makers. It reads this once, as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
