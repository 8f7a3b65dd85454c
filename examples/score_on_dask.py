"""Score a folder of Parquet parts on a Dask cluster. It needs: pip install 'dask[dataframe,distributed]'"""

import argparse

import dask
import dask.dataframe as dd
import pandas as pd
from dask.distributed import Client

import hmr


def scored(part: pd.DataFrame, model: hmr.Model, keep: list[str]) -> pd.DataFrame:
    return pd.concat([model.predict_table(part), part[keep]], axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "parts", "out"):
        parser.add_argument(name)
    parser.add_argument("--keep", nargs="*", default=[], help="columns to copy, such as an id")
    parser.add_argument("--scheduler", help="its address; without one, two workers start on this machine")
    given = parser.parse_args()

    model, parts = hmr.load(given.model), dd.read_parquet(given.parts)
    with Client(given.scheduler) if given.scheduler else Client(n_workers=2, dashboard_address=None) as client:
        shared = dask.delayed(client.scatter(model, broadcast=True))  # each worker gets the model once
        columns = scored(parts.head(0), model, given.keep)
        parts.map_partitions(scored, shared, given.keep, meta=columns).to_parquet(given.out, write_index=False)
