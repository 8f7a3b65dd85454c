"""Turns an encoder's published files into ONNX. These modules load torch and transformers."""
