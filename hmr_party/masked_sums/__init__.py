"""Training one model at all the parties together, from sums in which no party's share can be read.

Theory of operation. The scheduler gives every party the task `joint`, and hears only how many rounds are done.

1. Each party makes a key that lives in its memory alone, and fetches every other party's `Offer`: the public key, and
   how many rows stand behind it. The digest of all the offers names the attempt. Each party holds the offers against
   the policies in them, so all reach the same decision on whether to begin.
2. In each round every party works out a `Share`, such as the gradient of its rows' loss. It adds a mask for each peer,
   which that peer subtracts, and gives the result to the round's adder. The parties take turns at that.
3. The adder has a total only once it has every party's share. All get it, and take the same step.

There is no way to go on without a party, so no two totals differ by one. A party that restarts has a new key, which
makes a new attempt with new masks, and the rounds begin again. The same rows then give the same totals as before.

shares.py    a share as integers that wrap, and its masks
adder.py     the adding up
rounds.py    offers, attempts and rounds; `Work` is what a kind of run gives it to do

The models are in `methods/joint/fitting.py` and, for a private run, in `methods/private/gradients.py`.
"""
