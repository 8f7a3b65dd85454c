"""Users' own models: loading them, trying them, and converting them to ONNX. `catalogue` lists the kinds."""
