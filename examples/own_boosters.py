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
    files = [Path(folder, "north.joblib"), Path(folder, "south.joblib")]
    joblib.dump(XGBClassifier(n_estimators=30).fit(north[0].to_numpy(), north[1]), files[0])
    joblib.dump(LGBMClassifier(n_estimators=30, verbose=-1).fit(*south), files[1])
    print(hmr.run({"north": north, "south": south}, model=files, test=test))
