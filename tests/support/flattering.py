"""Made-up tables on which held-back figures flatter. The label is in `y`."""

import numpy as np
import pandas as pd


def readings(seed: int, rows: int = 600) -> pd.DataFrame:
    """Sensors that wander by the hour, and a state that lasts a day. Nothing says what a later state will be."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).cumsum(axis=0).round(2)).add_prefix("sensor")
    states = rng.choice(["idle", "busy"], rows // 24 + 1).repeat(24)[:rows]
    return table.assign(when=pd.date_range("2025-03-01", periods=rows, freq="h"), y=states)


def dated(seed: int, rows: int = 600, drift: float = 0.0) -> pd.DataFrame:
    """Independent rows by the day. With `drift`, the rule behind the label turns by that angle over time."""
    rng = np.random.default_rng(seed)
    x, angle = rng.normal(size=(rows, 3)), np.linspace(0, drift, rows)
    is_ill = x[:, 0] * np.cos(angle) + x[:, 1] * np.sin(angle) + rng.normal(0, 0.5, rows) > 0.5
    table = pd.DataFrame(x.round(2)).add_prefix("x")
    return table.assign(when=pd.date_range("2023-01-01", periods=rows), y=np.where(is_ill, "ill", "well"))


def visits(seed: int, patients: int = 120) -> pd.DataFrame:
    """Five shuffled rows for each patient, who has one outcome and much the same measurements at every visit."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(patients, 4))
    is_ill = x[:, 0] + rng.normal(0, 1.5, patients) > 0
    table = pd.DataFrame((x.repeat(5, axis=0) + rng.normal(0, 0.1, (5 * patients, 4))).round(2)).add_prefix("x")
    numbers = rng.choice(90_000, patients, replace=False) + 10_000
    table = table.assign(k=numbers.repeat(5), y=np.where(is_ill, "ill", "well").repeat(5))
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def with_hindsight(seed: int) -> pd.DataFrame:
    """`days` is filled in only once a patient is known to be ill."""
    table = dated(seed).drop(columns="when")
    return table.assign(days=(table["x2"].abs() * 9).round(1).where(table["y"] == "ill"))
