"""The default, `--strategy tuned`: a base, a gate that says for which rows it counts, and examples that mend both.

sketch          Publish how each column is spread.
adapt           Publish a gate.
weigh           Give sums, from which all the parties fit how much each kind of evidence counts. This is repeated.
mix             Publish those coefficients.
appraise        If no budget was given, give sums on what examples would gain.
turn            Offer a violation to the party that is to blame for it.
learn, settle   With enough new examples, propose a gate and a built-in forest that have learned their surrogates.
judge           Give sums on whether the proposals help.
adopt           Keep the own proposal if they do, and drop it if not.
"""

from hmr_party import ordinary

DISCLOSES = ordinary.DISCLOSES | {"embedding", "sketch", "gate", "proposal", "sums"}
