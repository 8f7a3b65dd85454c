"""Real processes that keep every byte of the joint rounds, and try to get one party's share from them."""

import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hmr_common.stubs import hmr_pb2 as pb
from hmr_party.masked_sums.shares import Masks, Share
from tests.support import tap
from tests.support.data import simulate
from tests.support.joint import QUICK, sites

NAMES = ("north", "south", "east", "west")


def kept(name, kind):
    found = []
    with Path("tap", f"{name}.{kind}").open("rb") as file, suppress(EOFError):
        while True:
            found.append(pickle.load(file))
    return found


@pytest.fixture
def play(monkeypatch, tmp_path):
    tap.install(monkeypatch, tmp_path / "tap")
    monkeypatch.setenv("HMR_CONFESS", "1")
    return lambda: simulate(sites(names=NAMES), joint=True, tuning=QUICK, holdout=0, transport="grpc")


def recovered(victim, coalition):
    """The share of the victim's numbers that are right once the coalition has taken off every mask that it knows.

    It is given all the victim's masked shares, even those that went to another adder, or stayed at home.
    """
    known = []
    for name in coalition:
        ((private, public, attempt),) = kept(name, "keys")
        known.append(Masks(name, X25519PrivateKey.from_private_bytes(private), {victim: public[victim]}, attempt))
    right = []
    for plain, masked in kept(victim, "shares"):
        guess, nothing = np.frombuffer(masked, plain.dtype).copy(), Share(np.zeros(len(plain)), 1.0, plain.itemsize)
        for masks in known:  # each has the opposite of the victim's mask
            guess += np.frombuffer(masks.hide(nothing)[1], plain.dtype)
        right += (guess == plain).tolist()
    return np.mean(right)


def test_the_total_is_the_plain_one_and_only_all_the_others_together_get_a_share(play):
    assert play().summary["joint_model"]["used"]
    shares = {name: kept(name, "shares") for name in NAMES}
    plain_totals = [sum(plain for plain, _ in each).tobytes() for each in zip(*shares.values(), strict=True)]
    heard = {pb.Total.FromString(raw).content for name in NAMES for raw in kept(name, "Total")} - {b""}
    assert heard == set(plain_totals)
    sent = {pb.MaskedShare.FromString(raw).content for name in NAMES for raw in kept(name, "MaskedShare")} - {b""}
    assert sent < {masked for own in shares.values() for _, masked in own}

    assert recovered("north", ["south", "east"]) < 0.001
    assert recovered("north", ["south", "east", "west"]) == 1
    keys = [kept(name, "keys")[0] for name in NAMES]
    everything = {name: Path("tap", name).read_bytes() for name in (*NAMES, "scheduler")}
    assert not any(private in content for private, *_ in keys for content in everything.values())
    gradients = [
        plain.tobytes() for own in shares.values() for plain, _ in own if len(set(plain[:8])) == 8 and plain.nbytes > 64
    ]
    assert not any(each[:64] in content for each in gradients for content in everything.values())
    assert not any(each[:64] in everything["scheduler"] for each in (*sent, *plain_totals[1:]) if len(each) > 64)
    assert any(plain_totals[2][:64] in everything[name] for name in NAMES)


def test_the_control_without_masks_is_caught(play, monkeypatch):
    monkeypatch.setenv("HMR_NO_MASKS", "1")
    play()
    assert recovered("north", []) == 1
    assert kept("north", "shares")[2][0].tobytes()[:64] in Path("tap", "east").read_bytes()
