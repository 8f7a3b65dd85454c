"""Any object with `classes_` and `predict_proba`. It is published as a distilled stand-in."""

from typing import Any

import numpy as np
from sites import digits

import hmr


class NearestMean:
    def __init__(self, x: Any, y: Any) -> None:
        self.means = x.groupby(y).mean()
        self.classes_ = self.means.index.to_numpy()

    def predict_proba(self, x: Any) -> Any:
        closeness = np.exp(-np.linalg.norm(x.to_numpy()[:, None] - self.means.to_numpy(), axis=2) / 3)
        return closeness / closeness.sum(axis=1, keepdims=True)


north, south, test = digits()
result = hmr.run({"north": hmr.Party(*north, model=NearestMean(*north)), "south": south}, test=test)
print(result, "agreement", result.summary["parties"][0]["stand_in_agreement"])
