"""Copy CSV files into SQLite, to try databases. NAME.csv becomes NAME.db, whose table `cases` has the key id."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd

for path in map(Path, sys.argv[1:]):
    with closing(sqlite3.connect(path.with_suffix(".db"))) as database:
        pd.read_csv(path).to_sql("cases", database, index_label="id")
