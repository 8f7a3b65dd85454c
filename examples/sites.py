"""Data for the examples: scikit-learn's digits, dealt by class to two sites."""

from typing import Any

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def digits(as_images: bool = False) -> list[tuple[Any, Any]]:
    """(X, y) for a site with digits 0-4, a site with 5-9, and a test set."""
    x, y = load_digits(return_X_y=True, as_frame=not as_images)
    x = x.reshape(-1, 8, 8) / 16 if as_images else x
    x, x_test, y, y_test = train_test_split(x, y, stratify=y, random_state=0)
    return [(x[y < 5], y[y < 5]), (x[y >= 5], y[y >= 5]), (x_test, y_test)]
