"""XGBoost and LightGBM, from files. They need the extras: pip install ".[xgboost,lightgbm]"."""

import tempfile
from pathlib import Path

import joblib
from lightgbm import LGBMClassifier
from sites import digits
from xgboost import XGBClassifier

import hmr

north, south, test = digits()
with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder, "north.json"), Path(folder, "south.joblib")]
    XGBClassifier(n_estimators=30).fit(*north).save_model(files[0])
    joblib.dump(LGBMClassifier(n_estimators=30, verbose=-1).fit(*south), files[1])
    print(hmr.run({"north": north, "south": south}, model=files, test=test))
