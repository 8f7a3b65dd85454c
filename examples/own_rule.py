"""A selection rule and a calibration of one's own, over gRPC, with a trace of each step."""

from typing import Any

from sites import digits
from sklearn.linear_model import LogisticRegression

import hmr


def worst_first(violations: hmr.Violations) -> int:
    return int(violations.rho.argmin())


def heavier_examples(lesson: hmr.Calibration) -> Any:
    return LogisticRegression(max_iter=500).fit(lesson.x, lesson.y, sample_weight=1 + 9 * lesson.received)


north, south, test = digits()
plugins: dict[str, Any] = {"selection": worst_first, "calibration": heavier_examples}
result = hmr.run([north, south], model="logistic", strategy="paper", budget=25, test=test, trace=True, **plugins)
print(result)
for step in result.trace[:3]:
    print({key: step[key] for key in ("margin", "i_plus", "i_minus", "y_minus")})
