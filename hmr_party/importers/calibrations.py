"""The curves of a fitted CalibratedClassifierCV into ONNX."""

from typing import Any

import numpy as np

from hmr_common.graphs.building import Graph, integers

_TINY = 1e-12  # what scikit-learn adds to a probability before it takes the logarithm


def _sigmoid(graph: Graph, score: str, curve: Any) -> str:
    """Platt's curve, 1 / (1 + exp(a score + b))."""
    return graph.op("Sigmoid", graph.affine(score, np.array([[-float(curve.a_)]]), np.array([-float(curve.b_)])))


def _isotonic(graph: Graph, score: str, curve: Any) -> str:
    """Straight lines between the curve's points: each segment adds its rise, times the share of it that is passed."""
    x, y = curve.X_thresholds_.astype(float), curve.y_thresholds_.astype(float)
    rising = np.flatnonzero(np.diff(y))
    if not len(rising):
        return graph.filled(1, y[0])
    lengths = np.diff(x)[rising].clip(_TINY)
    passed = graph.op("Clip", graph.op("Div", graph.op("Sub", score, x[rising]), lengths), 0.0, 1.0)
    return graph.affine(passed, np.diff(y)[rising, None], y[:1])


def _tempered(graph: Graph, scores: str, fold: Any, are_margins: bool) -> str:
    """The softmax of the logits times one factor. A single margin m stands for the logits -m and m."""
    if not are_margins:
        logits = graph.op("Log", graph.op("Add", scores, _TINY))
    elif len(fold.classes) == 2:
        logits = graph.op("Concat", graph.op("Neg", scores), scores, axis=1)
    else:
        logits = scores
    return graph.op("Softmax", graph.op("Mul", logits, float(fold.calibrators[0].beta_)))


def emit_calibrated(graph: Graph, scores: str, fold: Any, are_margins: bool) -> str:
    """One fold's probabilities, from its classifier's margins or probabilities."""
    if fold.method == "temperature":
        return _tempered(graph, scores, fold, are_margins)
    emit_curve = _sigmoid if fold.method == "sigmoid" else _isotonic
    if len(fold.classes) == 2:  # there is one curve, for the second class
        second = emit_curve(graph, graph.columns(scores, [-1]), fold.calibrators[0])
        return graph.op("Concat", graph.op("Sub", 1.0, second), second, axis=1)
    curves = [emit_curve(graph, graph.columns(scores, [place]), curve) for place, curve in enumerate(fold.calibrators)]
    # Where every curve gives zero, the tiny addition makes the classes equally likely, as scikit-learn does.
    shares = graph.op("Add", graph.op("Concat", *curves, axis=1), _TINY)
    return graph.op("Div", shares, graph.op("ReduceSum", shares, integers(1)))
