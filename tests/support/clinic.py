"""Patients with columns of every kind, a database to put them in, and a server to ask."""

import json
import re

import httpx
import numpy as np
import pandas as pd
import sqlalchemy
from scipy.special import expit

from hmr_common.data.readers.table_files import open_sheet
from hmr_common.locations import DatabaseUrl, located
from hmr_common.settings import Reading
from tests.support.data import wait_for


def patients(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(62, 11, rows).round(),
            "pulse": rng.normal(75, 14, rows).round(),
            "glucose": rng.lognormal(4.8, 0.3, rows).round(1),
            "cost": rng.lognormal(8, 1.5, rows).round(2),
            "change": rng.normal(-0.2, 1, rows).round(3),
            "urea": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(6, 1, rows).round(1)),
            "ward": rng.choice(["day", "night", "Intensive care"], rows),
            "seen": (pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 30, rows), "D")).strftime("%Y-%m-%d"),
        }
    )
    risk = expit(-1 + (frame["age"] - 62) / 6 + frame["change"] + (frame["ward"] == "Intensive care"))
    return frame.assign(label=np.where(rng.random(rows) < risk, "died", "lived"))


def clinics(rows=300):
    return {"north": patients(rows, 1), "south": patients(rows, 2)}


def records(frame):
    return json.loads(frame.to_json(orient="records"))


def engine(url):
    return sqlalchemy.create_engine(DatabaseUrl(url).in_full(), poolclass=sqlalchemy.NullPool)


def execute(url, *statements):
    with engine(url).begin() as connection:
        return [list(found) for each in statements if (found := connection.exec_driver_sql(each)).returns_rows]


def columns_of(url, query):
    chunks = open_sheet(located(url), Reading(query=query), (), []).all_chunks()
    return [[cell for chunk in chunks for cell in chunk.columns[n].to_pylist()] for n in range(len(chunks[0].columns))]


def client_of(server, **options):
    """For a process of `hmr serve`, once it has said where it listens."""
    found = wait_for(lambda: re.search(r'"url": "(.*?)"', server.output()) or server.poll() is not None)
    assert server.poll() is None, server.output()
    url = found[1].replace("0.0.0.0", "127.0.0.1")
    return httpx.Client(base_url=url, trust_env=False, timeout=120, **options)
