"""Shares, masks, the adder, and the terms on which the joint rounds begin."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from hmr_common.errors import Refused, Unreachable
from hmr_common.protocol.messages import MaskedShare, Member, Offer
from hmr_party.joining.roster import Roster
from hmr_party.masked_sums.adder import Adder
from hmr_party.masked_sums.rounds import Rounds, Work, obstacle
from hmr_party.masked_sums.shares import Masks, Share, part_of_a_mean
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.stores import RunStore

ATTEMPT = "a" * 64


def masks_of(names):
    keys = {name: X25519PrivateKey.generate() for name in names}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return {name: Masks(name, key, public, ATTEMPT) for name, key in keys.items()}


def masked(masks, share):
    number, content = masks.hide(share)
    return MaskedShare(attempt=ATTEMPT, round=number, width=share.width, content=content)


@given(st.integers(2, 9), st.sampled_from([2, 4, 8]), st.integers(0, 2**32))
def test_the_masked_total_is_the_plain_one_even_at_the_bound(parties, width, seed):
    rng, names, adder = np.random.default_rng(seed), [f"p{n}" for n in range(parties)], Adder()
    fractions, means = rng.dirichlet(np.ones(parties)), rng.normal(size=(parties, 20))
    means[:, :2] = np.inf, -1e9
    shares = [part_of_a_mean(mean, fraction, 3.0, width) for mean, fraction in zip(means, fractions, strict=True)]
    for (name, masks), share in zip(masks_of(names).items(), shares, strict=True):
        total = adder.add_up(name, masked(masks, share), names, seconds=0)
    assert np.frombuffer(total.content, f"<i{width}").tolist() == sum(share.integers() for share in shares).tolist()
    rounding = parties * 3.0 / 2.0 ** min(8 * width - 1, 48)
    assert shares[0].total_of(total.content) == pytest.approx(fractions @ means.clip(-3, 3), abs=rounding)


def test_no_round_shares_any_of_its_mask_with_another():
    masks, nothing = masks_of("abc")["a"], Share(np.zeros(400), 1.0)
    words = [word for _ in range(50) for word in np.frombuffer(masks.hide(nothing)[1], "<i8").tolist()]
    assert len(set(words)) == len(words)


def test_the_adder_gives_no_total_without_every_party_and_is_not_put_back_by_a_late_call():
    adder, masks, one = Adder(), masks_of("abc"), Share(np.ones(3), 8.0)
    first, second = ({name: masked(each, one) for name, each in masks.items()} for _ in range(2))
    for name, missing in (("a", ("b", "c")), ("a", ("b", "c")), ("b", ("c",))):
        assert adder.add_up(name, first[name], "abc", 0).model_dump() == {"content": b"", "missing": missing}
    assert adder.add_up("c", first["c"].but(attempt="b" * 64), "abc", 0).missing == ("a", "b")
    total = adder.add_up("c", first["c"], "abc", 0)
    adder.add_up("a", second["a"], "abc", 0)
    assert adder.add_up("a", first["a"], "abc", 0) == total
    adder.add_up("b", second["b"], "abc", 0)
    assert one.total_of(adder.add_up("c", second["c"], "abc", 0).content) == pytest.approx([3, 3, 3])


def test_shares_of_different_sizes_are_refused():
    adder, masks = Adder(), masks_of("ab")
    adder.add_up("a", masked(masks["a"], Share(np.ones(3), 8.0)), "ab", 0)
    with pytest.raises(Refused, match="differ in size"):
        adder.add_up("b", masked(masks["b"], Share(np.ones(4), 8.0)), "ab", 0)


@pytest.mark.parametrize(
    ("changes", "end"),
    [
        ({}, ""),
        ({"rows": 10**6}, ""),
        ({"least_rows": 101}, "too_few"),  # the largest party knows its own rows, so they do not count
        ({"least_parties": 4}, "too_few"),
        ({"rows": 0}, "too_few"),
        ({"check_rows": 0}, "too_few"),
        ({"features": "b" * 64}, "differ"),
    ],
)
def test_one_partys_terms_can_stop_the_rounds(changes, end):
    usual = Offer(rows=50, check_rows=10, least_parties=3, least_rows=100)
    assert obstacle([usual, usual, usual.but(**changes)], has_check_rows=True) == end


class Counting(Work):
    """Five rounds, in which the parties add up the round's number."""

    has_check_rows, offer = False, Offer(rows=1)

    def __init__(self, store):
        self.store, self.totals = store, []

    def steps(self, offers):
        for number in range(5):
            self.totals.append(round((yield Share(np.array([number], float), 100.0))[0]))
        self.store.joint_end = "kept"

    def end_as_told(self, party, offer):
        self.store.joint_end = offer.end


class Three:
    def __init__(self):
        self.rounds, self.works, self.sent = {}, {}, []
        for name in "abc":
            self.start(name)

    def start(self, name):
        Path(name).mkdir(exist_ok=True)
        database = open_state(Path(name))
        roster = Roster(name, lambda member: self._link(name, member.name))
        roster.members = [Member(name=each, address=each) for each in "abc"]
        self.works[name] = Counting(store := RunStore(database, "run"))
        self.rounds[name] = Rounds(name, roster, store, DisclosureLog(database))
        self.rounds[name].prepare(lambda: self.works[name])

    def _link(self, caller, name):
        def add_up(share):
            self.sent.append((caller, share))
            return self.rounds[name].add_up(caller, share, 0)

        return SimpleNamespace(offer=lambda: self.rounds[name].offer(), add_up=add_up)

    def step(self, times=1, names="abc"):
        waits = set()
        for name in times * names:
            try:
                self.rounds[name].advance(wait=False)
            except Unreachable as error:
                waits.add(str(error))
        return waits


def test_the_rounds_wait_for_a_party_and_begin_again_when_it_has_restarted():
    three = Three()
    three.step(3)
    assert three.step(5, "ab") == {"the joint rounds wait for 'c'"}
    three.start("c")
    three.step(15)
    assert [work.totals[-5:] for work in three.works.values()] == 3 * [[0, 3, 6, 9, 12]]
    assert len(three.works["a"].totals) > 5
    assert len({share.attempt for _, share in three.sent}) == 2


def test_a_party_that_comes_back_without_rows_ends_the_rounds():
    three = Three()
    three.step(3)
    three.start("c")
    three.works["c"].offer = Offer(rows=0)
    three.step(6)
    assert {work.store.joint_end for work in three.works.values()} == {"differ"}
    assert len({share.attempt for _, share in three.sent}) == 1


def test_an_attempt_that_comes_back_gets_new_masks():
    """As when two copies of a party take turns."""
    three = Three()
    three.step(2)
    original = three.rounds["c"]
    three.start("c")
    three.step(4, "ab")
    three.rounds["c"], before = original, {share.attempt for _, share in three.sent}
    three.sent.clear()
    three.step(20)
    assert three.works["a"].totals[-5:] == [0, 3, 6, 9, 12]
    assert not any(share.round == 0 and share.attempt in before for name, share in three.sent if name == "b")
    assert len(before) == 2


def test_a_party_that_missed_the_last_round_is_told_how_it_ended():
    three = Three()
    while not three.works["c"].store.joint_end:
        three.step()
    assert not three.works["b"].store.joint_end
    three.start("b")
    assert three.rounds["b"].advance(wait=False)
    assert (three.works["b"].store.joint_end, three.works["b"].totals) == ("kept", [])
