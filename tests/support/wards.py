"""Hospitals with a rare outcome, and a way to read a page."""

import html
import re

import numpy as np
import pandas as pd
from scipy.special import expit


def ward(rows, seed, columns=4, sign=1, start=-3.0):
    """The risk rises with every column. With a `sign` of -1 it falls."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    died = rng.random(rows) < expit(start + sign * 1.6 * x.sum(axis=1) / columns**0.5)
    return pd.DataFrame(x.round(4), columns=[f"x{n}" for n in range(columns)]).assign(
        label=np.where(died, "died", "lived")
    )


def text_of(page):
    body = re.sub(r"<style>.*</style>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
