"""What `tuned` trains in the joint rounds. `hmr_party.joint` runs those.

view.py      the features of a table or of embeddings
material.py  a party's rows in those features, with its check rows
descent.py   the optimisers, as generators that yield a share and are sent the total
fitting.py   the rounds from first to last
"""
