"""Public tables that have natural sites, such as hospitals. The label is in `y`."""

import os
from pathlib import Path

import pandas as pd

Frame = pd.DataFrame
SHARED = Path(os.environ.get("HMR_DATA", Path(__file__).parents[3] / "shared" / "data"))
# How many of a table's largest sites take part, and at most how many of their rows.
NOISY: dict[str, tuple[int, int | None]] = {
    "support2": (8, None),
    "gusto": (8, 16_000),
    "stroke_countries": (12, 16_000),
    "stroke_hospitals": (24, None),
    "diabetes130": (8, 20_000),
    "weather": (8, 20_000),
    "fars": (8, 16_000),
    "microbiome": (10, None),
}


def one_for_each_site(rows: Frame) -> list[Frame]:
    return [own.drop(columns="site") for _, own in rows.groupby("site")]


def of_the_largest_sites(table: str, sites: int) -> Frame:
    rows = pd.read_csv(SHARED / "sites" / f"{table}.csv.gz", keep_default_na=False, na_values=[""], low_memory=False)
    largest = rows["site"].value_counts().head(sites).index
    return rows[rows["site"].isin(largest)]


def by_site(table: str, sites: int, most_rows: int | None) -> tuple[list[Frame], list[Frame]]:
    """Each site's training rows, and each site's test rows."""
    rows = of_the_largest_sites(table, sites).sample(frac=1, random_state=0).iloc[:most_rows]
    train, test = rows.iloc[len(rows) // 4 :], rows.iloc[: len(rows) // 4]
    return one_for_each_site(train), [
        test[test["site"] == site].drop(columns="site") for site in sorted(set(train["site"]))
    ]
