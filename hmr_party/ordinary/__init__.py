"""What the methods share in which a party publishes its own model and may send examples: all but `private`.

own_data.py     its rows and its model; prepared.py and entering.py bring them into a run
method.py       the tasks train, turn, measure and finish, and the answers to peers
at_hand.py      the models to work with in a task, when some may fail
publishing.py   its model's versions
outbox.py       the only way out for a row; inbox.py is the only way in
"""

DISCLOSES = frozenset(
    {"profile", "sizes", "common_categories", "model", "class_weights", "rows_in_model", "rows", "grants"}
    | {"contact", "held_back", "tally", "scores", "comparisons", "missed", "bands", "class_counts", "answers"}
)
