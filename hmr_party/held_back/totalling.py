"""Adding up the parties' figures from held-back rows, so that nobody gets any one party's.

Theory of operation. At `finish` each party keeps its exact figures, and puts a `Pledge` in its tally: a public key, and
which figures it has. At `collect` it fetches the others' tallies. It blurs its figures for that company, masks them as
the joint rounds do, and adds the result to its tally. Once every tally has a share, their sum is the totals.

A party gives one share for one version of the model, so no two totals differ by a party. One that is away when the
shares are made is left out. If one goes before it has given its share, the run ends without totals.
"""

import hmac
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.measures import borrowing
from hmr_common.measures.bands import RISKS, Bands
from hmr_common.measures.flattery import Doubts
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, MEASURES
from hmr_common.measures.scorecard import (
    ALONE,
    EARLIER,
    FINAL,
    OUTSIDER,
    OWN,
    PERIODS,
    RATES,
    SITE,
    WITHOUT,
    Scorecard,
    Subject,
    subject_of,
)
from hmr_common.measures.totals import COMMONEST, HeldBackTotals, Pooled, Right
from hmr_common.protocol.messages import MaskedFigures, Measurement, Pledge, Tally
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.held_back.blurring import ROW_NOISE, Blur, Labels, freedom_for
from hmr_party.masked_sums.shares import Masks, Share
from hmr_party.rows.local_data import derive_rng
from hmr_party.state.held_back import ExactFigures, HeldBackStore
from hmr_party.state.stores import PartyStore, RunStore

_BOUND = 2.0**36
LEAST_PERIOD = 1 / 6  # of a party's held-back cases. Its noise is set for a period so small
_LENT = ACCURACY, AUC
_EQUAL_WEIGHT = 1000  # of each party in a mean over the parties; about as large as a weight in rows
_COVERING_CASES = 5  # at third parties, with which the first model's count of right answers needs no noise
_BANDED_DOUBT = 40  # bits; with fewer, bands would be mostly noise
_BAND_NOISE = 1.0  # the least in a band's total, in rows


def secret_of(store: RunStore) -> str:
    """What the party's noise is drawn from. Someone who knew all its cells could work out a digest of its rows."""
    return PartyStore(store.database).secret


def private_key(store: RunStore, final: str, exact: ExactFigures) -> X25519PrivateKey:
    """Another model or other figures get another key, and so other masks."""
    about = repr(("held-back totals", store.run_id, store.earlier_models, final, exact.model_dump_json()))
    return X25519PrivateKey.from_private_bytes(hmac.digest(secret_of(store).encode(), about.encode(), "sha256"))


def _subjects(members: Sequence[str]) -> Iterator[Subject]:
    """All that a party may have measured for the totals."""
    yield LOG_LOSS, RATES, "", ""
    pairs = (FINAL, ""), (FINAL, EARLIER), (SITE, ""), (SITE, OWN), (OUTSIDER, ""), (OUTSIDER, FINAL)
    for measure, (model, against) in product(MEASURES, pairs):
        yield measure, model, against, ""
    for measure, period in product((ACCURACY, AUC), PERIODS):
        yield measure, period, "", ""
    for party, (measure, against) in product(members, [(AUC, WITHOUT), (ACCURACY, WITHOUT), (ACCURACY, ALONE)]):
        yield measure, FINAL, against, party


def _case_rows(pledge: Pledge) -> float:
    """The rows of one person can change a count together, so noise is measured in cases."""
    return pledge.rows / pledge.cases


class Totalling:
    """One sum, over the parties that made these pledges. All of them lay it out alike."""

    def __init__(self, pledges: Mapping[str, Pledge], members: Sequence[str], classes: Sequence[str]) -> None:
        self._pledges, self._classes, self.parties = pledges, classes, tuple(pledges)
        self.attempt = digest(repr([(name, pledge.key) for name, pledge in pledges.items()]).encode())
        everyones = list(pledges.values())
        self._measured = [name for name in everyones[0].versions if all(name in p.versions for p in everyones)]
        changed = [name for name in self._measured if any(name in pledge.changed for pledge in everyones)]
        self._counted = [FINAL, COMMONEST, *changed]
        votes = Counter[str]()
        for pledge in everyones:
            votes[pledge.commonest] += pledge.rows
        self._commonest = max(classes, key=votes.__getitem__)
        self._subjects = list(_subjects(members))
        self._banded = {name: pledge for name, pledge in pledges.items() if pledge.bands}
        if sum(pledge.doubt for pledge in self._banded.values()) < _BANDED_DOUBT:
            self._banded = {}
        self._banded_classes = banded_classes(classes) if self._banded else ()
        banded = 3 * len(RISKS) * len(self._banded_classes)
        lent, doubts = len(_LENT) * borrowing.SUMS, len(Doubts.model_fields)
        self._sizes = len(self._counted) + 2, 4 * len(self._subjects), banded, lent, doubts, 2

    def _givers(self, subject: Subject) -> dict[str, Pledge]:
        """The parties that can be counted on to add to a figure."""
        measure, _, against, party = subject
        return {
            name: pledge
            for name, pledge in self._pledges.items()
            if pledge.compared_rows and (pledge.ranks or measure != AUC)
            if (pledge.has_earlier or against != EARLIER) and (name != party or against != WITHOUT)
        }

    def _blur(self, me: str, company: Mapping[str, Pledge]) -> Blur:
        return Blur(self._pledges[me], [pledge for name, pledge in company.items() if name != me])

    def _count_noise(self, me: str, model: str) -> float:
        """One exact count, among enough parties, says little. A second could differ from it by one row."""
        others = sorted(pledge.cases for name, pledge in self._pledges.items() if name != me)
        own = self._pledges[me]
        # The points of a curve mostly repeat each other, so the more there are, the more noise each needs.
        repeats = 1 if model in (FINAL, COMMONEST, ALONE) else max(len(self._counted) - 3, 1)
        scale = _case_rows(own) * math.sqrt(repeats)
        if sum(others[:-1]) < _COVERING_CASES:
            return Blur(own, ()).count_noise() * scale
        if model == FINAL and not own.earlier_models:
            return 0.0
        return ROW_NOISE * scale / math.sqrt(len(others))

    def _counts(self, me: str, exact: ExactFigures, secret: str) -> Iterator[float]:
        """A count that an earlier total had gets the noise that it had then, so the noise cannot be averaged away."""
        right = exact.right | {COMMONEST: exact.class_rows[self._classes.index(self._commonest)]}
        for model in [*self._counted, ALONE]:
            name = self._pledges[me].final if model == FINAL else model
            noise = self._count_noise(me, model)  # one draw at two sizes would give the count away
            rng = derive_rng(secret, self.parties, name, noise, right.get(model), exact.class_rows)
            yield right.get(model, 0) + rng.normal(0, noise)
        yield ALONE in right

    def _figures(self, me: str, exact: ExactFigures, rng: np.random.Generator) -> Iterator[float]:
        """For each subject: 1, the party's weight, and its weighted value and variance."""
        found = {subject_of(measurement): measurement for measurement in exact.measurements}
        for subject in self._subjects:
            if subject not in found:
                yield from (0, 0, 0, 0)
                continue
            blur = self._blur(me, self._givers(subject))
            if subject[1] in PERIODS:  # any other party may lack a period, so none is counted on to hide it
                own = self._pledges[me]
                blur = Blur(Labels(math.ceil(LEAST_PERIOD * own.cases), LEAST_PERIOD * own.doubt), ())
            blurred = blur.measurement(found[subject], rng)
            # In a figure of each party's own site.hmr or absence all count the same, so small ones are not drowned.
            weight = _EQUAL_WEIGHT if blurred.model in (SITE, OUTSIDER) else self._pledges[me].compared_rows
            yield from (1, weight, weight * blurred.value, (weight * blurred.error) ** 2)

    def _bands(self, me: str, exact: ExactFigures, rng: np.random.Generator) -> Iterator[float]:
        """For each class and band: the rows, those of the class, and the variance of the noise on those."""
        if me not in self._banded:
            yield from np.zeros(3 * len(RISKS) * len(self._banded_classes))
            return
        ratio, size = self._blur(me, self._banded).ratio, _case_rows(self._pledges[me])
        for label in self._banded_classes:
            rows, inside = np.array(exact.bands[label])
            least = _BAND_NOISE**2 / max(len(self._banded) - 1, 1)
            variances = np.maximum(ratio**2 * rows * RISKS * (1 - RISKS) * size, least * size**2)
            yield from (*rows, *(inside + rng.normal(0, np.sqrt(variances))), *variances)

    def _lent(self, exact: ExactFigures) -> Iterator[float]:
        """Nothing is lent among so few that one's part could be worked out."""
        for measure in _LENT:
            lenders = sum(measure in pledge.lends for pledge in self._pledges.values())
            gain = Scorecard.of(exact.lent).get(measure, SITE, OWN) if lenders > borrowing.LEAST_LENDERS else None
            yield from borrowing.part_of(gain) if gain else np.zeros(borrowing.SUMS)

    def part(self, me: str, exact: ExactFigures, secret: str) -> Array:
        """What the party adds to the sums, with its noise."""
        rng = derive_rng(secret, self.parties, exact.model_dump_json())
        values = [*self._counts(me, exact, secret), *self._figures(me, exact, rng), *self._bands(me, exact, rng)]
        values += [*self._lent(exact), *exact.doubts.model_dump().values(), exact.by_time]
        values.append(self._pledges[me].rows * (exact.design_effect - 1))
        return np.clip(values, -_BOUND / limits.PARTIES, _BOUND / limits.PARTIES)

    def share(self, me: str, store: RunStore) -> MaskedFigures:
        exact = HeldBackStore(store).exact
        assert exact
        keys = {name: bytes.fromhex(pledge.key) for name, pledge in self._pledges.items()}
        masks = Masks(me, private_key(store, self._pledges[me].final, exact), keys, self.attempt)
        _, content = masks.hide(Share(self.part(me, exact, secret_of(store)), _BOUND))
        return MaskedFigures(parties=self.parties, attempt=self.attempt, content=content.hex())

    def add_up(self, shares: Sequence[MaskedFigures]) -> HeldBackTotals:
        nothing = Share(np.zeros(sum(self._sizes)), _BOUND)
        if any(len(share.content) != 2 * nothing.width * nothing.values.size for share in shares):
            raise Refused("the parties' shares differ in size; do all run the same HMR?")
        integers = np.sum([np.frombuffer(bytes.fromhex(share.content), "<i8") for share in shares], axis=0)
        return self.totals(nothing.total_of(integers.tobytes()))

    def totals(self, sums: Array) -> HeldBackTotals:
        counts, figures, bands, lent, doubts, (by_time, excess) = np.split(sums, np.cumsum(self._sizes)[:-1])
        return HeldBackTotals(
            rows={name: pledge.rows for name, pledge in self._pledges.items()},
            right=self._right(counts),
            commonest=self._commonest,
            compared=tuple(self._givers((ACCURACY, FINAL, "", ""))),
            ranked=tuple(self._givers((AUC, FINAL, "", ""))),
            figures=tuple(self._pooled(figures.reshape(-1, 4))),
            banded=tuple(self._banded),
            bands=tuple(map(_as_bands, self._banded_classes, bands.reshape(-1, 3, len(RISKS)))),
            lent=dict(zip(_LENT, lent.reshape(len(_LENT), -1).tolist(), strict=True)),
            doubts=_as_doubts(doubts),
            by_time=round(by_time),
            design_effect=round(1 + excess / sum(pledge.rows for pledge in self._pledges.values()), 2),
        )

    def _right(self, sums: Array) -> dict[str, Right]:
        *counts, parties_alone = sums
        right = {
            model: Right(
                rows=round(rows), noise=math.hypot(*(self._count_noise(name, model) for name in self._pledges))
            )
            for model, rows in zip([*self._counted, ALONE], counts, strict=True)
        }
        if round(parties_alone) < len(self._pledges):
            del right[ALONE]
        return dict.fromkeys(self._measured, right[FINAL]) | right  # the others answer just as the final model does

    def _pooled(self, sums: Array) -> Iterator[Pooled]:
        for subject, (parties, weight, value, variance) in zip(self._subjects, sums, strict=True):
            if round(parties):
                measure, model, against, party = subject
                found = Measurement(
                    measure=measure,
                    model=model,
                    against=against,
                    party=party,
                    value=round(value / weight, 5),
                    error=round(math.sqrt(variance) / weight, 5),
                    freedom=freedom_for(sum(pledge.doubt for pledge in self._givers(subject).values())),
                )
                yield Pooled(measurement=found, parties=round(parties))


def banded_classes(classes: Sequence[str]) -> Sequence[str]:
    """Of two classes, one says it all."""
    return () if len(classes) > limits.BANDED_CLASSES else classes[1:] if len(classes) == 2 else classes


def _as_doubts(sums: Array) -> Doubts:
    giveaway, group, time = np.rint(sums[:3]).astype(int).tolist()
    near, apart = (sums[3:] / max(group + time, 1)).round(3).tolist()
    return Doubts(giveaway=giveaway, group=group, time=time, near=near, apart=apart)


def _as_bands(label: str, sums: Array) -> Bands:
    rows = np.rint(sums[0])
    inside, noise = np.round([sums[1], np.sqrt(sums[2])], 2) * (rows > 0)  # an empty band holds only noise
    return Bands(label=label, inside=inside.tolist(), outside=(rows - inside).round(2).tolist(), noise=noise.tolist())


def with_any_share_given(tally: Tally, before: Tally | None) -> Tally:
    """A party may finish twice. If it made a second share for the same model, one could be taken from the other."""
    old, new = before and before.pledge, tally.pledge
    if before and before.share and old and new and (old.final, old.earlier_models) == (new.final, new.earlier_models):
        return tally.but(pledge=old, share=before.share)
    return tally


def totalling_for(
    final: str, tallies: Mapping[str, Tally], members: Sequence[str], classes: Sequence[str]
) -> Totalling | None:
    """The sum that some party has begun for the model named `final`, or else one over all that have measured it."""
    pledges = {name: tally.pledge for name, tally in tallies.items() if tally.pledge and tally.pledge.final == final}
    for begun in (tallies[name].share for name in pledges):
        if begun and set(begun.parties) <= set(pledges):
            totalling = Totalling({name: pledges[name] for name in begun.parties}, members, classes)
            if totalling.attempt == begun.attempt:
                return totalling
    return Totalling(pledges, members, classes) if pledges else None
