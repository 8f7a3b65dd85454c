"""ONNX graphs: building them, checking them, and running them within bounds."""
