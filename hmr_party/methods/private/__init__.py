"""`--private`: only declared settings and noised statistics leave a party.

train           Publish noised statistics of the rows.
joint           With `--joint`, train the model from noised gradients.
measure         Publish noised counts from the held-back rows.
finish          Write the model.

prepared.py     its data, which `hmr_party.rows.declared` reads by the settings alone; entering.py splits it
coordinates.py  a row as a vector of bounded length, from the schema alone
measuring.py    the statistics of the rows that leave; every such number is noised
statistics.py   what a party publishes
model.py        the classifier, from the parties' statistics alone
gradients.py    in its place with `joint`, the classifier from noised gradients, in the coordinates of scaling.py
means.py        one round of those two; joint_work.py draws its noise and stores it
"""

DISCLOSES = frozenset({"declared", "release", "noised_counts", "tally", "contact", "offer", "shares"})
