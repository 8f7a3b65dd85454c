"""scikit-learn: a pipeline that is trained already, and a classifier that is not."""

from sites import digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hmr

north, south, test = digits()
trained = make_pipeline(StandardScaler(), LogisticRegression()).fit(*north)
print(hmr.run({"north": north, "south": south}, model=[trained, ExtraTreesClassifier(30)], test=test))
