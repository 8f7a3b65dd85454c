"""`--joint`: the tasks of `gates`, and one more after `mix`.

joint           Train one model on all the parties' rows, from masked sums, and publish it.

view.py and material.py make its features. fitting.py has the rounds, and descent.py and discriminant.py the models.
"""

from hmr_party.methods import gates

DISCLOSES = gates.DISCLOSES | {"offer", "shares", "joint"}
