"""A party's side of a private run. Its cells are read as any others are; see `hmr_common.data.cells.plan`.

declared.py   what the settings say of the data, and the rows read by that alone (tables.py, images.py)
view.py       a row as a vector of bounded length, from the schema alone
measuring.py  the only functions whose results depend on the rows and leave; every such number is noised
release.py    what a party publishes
model.py      the classifier, from the releases alone
tasks.py      the tasks, the log and the store
"""
