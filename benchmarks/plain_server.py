"""What a user could write in place of `hmr serve`: onnxruntime on the export, behind the same FastAPI and uvicorn.

It checks nothing. The arguments are the ONNX file and the port.
"""

import json
import socket
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json, to_json

from hmr.serving import listening

Row = dict[str, Any]


def plain_predictor(path: str) -> Callable[[list[Row]], list[Row]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the quickest for one row
    session = onnxruntime.InferenceSession(path, options)
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}

    def predict(rows: list[Row]) -> list[Row]:
        inputs: dict[str, Any] = {}
        if about["numbers"]:
            inputs["numbers"] = np.array([[row[name] for name in about["numbers"]] for row in rows], np.float32)
        if about["texts"]:
            cells = [["" if row[name] is None else str(row[name]) for name in about["texts"]] for row in rows]
            inputs["texts"] = np.array(cells, object)
        labels, scores, parties = (each.tolist() for each in session.run(None, inputs))
        return [
            {
                "label": label,
                "score": max(own),
                "party": party,
                "probabilities": dict(zip(about["classes"], own, strict=True)),
            }
            for label, own, party in zip(labels, scores, parties, strict=True)
        ]

    return predict


def main() -> None:
    app, predict = FastAPI(), plain_predictor(sys.argv[1])

    @app.post("/predict")
    async def answer(request: Request) -> Response:
        predictions = predict(from_json(await request.body())["rows"])
        return Response(to_json({"predictions": predictions}), media_type="application/json")

    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listening.run(app, listener, 30)


if __name__ == "__main__":
    main()
