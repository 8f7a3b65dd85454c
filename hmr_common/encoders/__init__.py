"""Pretrained encoders, which turn a text or an image into a vector.

`origins` finds an encoder's published files. `converted` has them turned into ONNX once, by a child process that
runs `conversion/`. From then on `embedder` needs only onnxruntime, tokenizers and Pillow.
"""
