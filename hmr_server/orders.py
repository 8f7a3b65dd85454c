"""Neither epsilon nor a budget is spent anew without a person's new order.

Theory of operation. A supervisor starts a process again with the arguments that it had. So `--new-run` or `--update`
is a new order only with arguments that no run in the ledger was begun with, and `--again` is there to make them so.
An order that has already spent something only resumes its run.

A run can also take another's place with no order at all, as after a recovery or a lost ledger. So the ledger keeps
what each party had spent when the last order was given, and no run begins with a party that has spent more since.
"""

import contextlib
import json
from dataclasses import dataclass

from pydantic import BaseModel, Field

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.formats import Fields, upgrader
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import digest
from hmr_server.core import succession
from hmr_server.core.run import Run
from hmr_server.ledger import Ledger

_KEY = "orders"
_DEADLINES = {"deadline", "start_deadline"}  # whoever changes these wants the same run to go on
_ROUNDING = 1e-9  # of a sum of epsilons


@dataclass(frozen=True)
class Order:
    """What a scheduler is started with."""

    settings: RunSettings
    parties: list[str]
    new_run: bool = False
    update: bool = False
    again: str = ""  # any word that a person has not given before
    arguments: str = ""  # all the others, which under `hmr run` are the parties' settings

    def __post_init__(self) -> None:
        if self.new_run and self.update:
            raise InputError("--update goes on from the last run and --new-run starts afresh; give one of them")
        if self.again and not (self.new_run or self.update):
            raise InputError("--again goes with --new-run or --update; give one of them, or leave it out to resume")

    @property
    def digest(self) -> str:
        """Empty if it asks for no further run. A federation's parties are no argument: a restart reads them anew."""
        return self._digest_with(self._stated, self.arguments) if self.new_run or self.update else ""

    @property
    def _stated(self) -> Fields:
        return self.settings.model_dump(exclude=_DEADLINES, exclude_defaults=True)

    def _digest_with(self, settings: Fields, arguments: str) -> str:
        return digest(json.dumps([self.update, settings, self.again, arguments], sort_keys=True).encode())

    def began(self, run: Run) -> bool:
        """Whether the run goes back to it. One that recorded no order goes by its kind, settings and parties."""
        if not self.digest:
            return False
        if run.lineage.order:
            earlier = upgrader("settings:orders")(self._stated, self.arguments)
            return run.lineage.order in (self.digest, *(self._digest_with(*each) for each in earlier))
        is_of_that_kind = bool(run.lineage.follows) if self.update else run.lineage.is_afresh
        is_alike = (run.settings, run.parties) == (self.settings, self.parties)
        return is_of_that_kind and is_alike and not self.again


class _Standing(BaseModel):
    """What has become of the last order."""

    is_given: bool = False  # since the ledger was made or recovered
    is_awaited: bool = False  # the last run has stopped for want of a new one
    epsilon: dict[str, float] = Field(default_factory=dict)  # what each party had spent before it


def _how_to_order(run: Run) -> str:
    flag = "--update" if run.lineage.follows else "--new-run"
    return f"give the same command with `{flag} --again {run.id[:8]}`"


class Orders:
    """Decides from the ledger whether a person has asked for what a run is about to spend."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def _standing(self) -> _Standing:
        return _Standing(**self._ledger.database.get(_KEY, {}))

    def _keep(self, standing: _Standing) -> None:
        self._ledger.database.put(_KEY, standing.model_dump())

    def _has_spent(self, run: Run) -> bool:
        """An update spends no budget anew, since it goes on with what is left."""
        has_spent_epsilon = run.has_begun and run.settings.private
        return has_spent_epsilon or (run.account.spent > 0 and not run.lineage.follows)

    def why_not_new(self, order: Order) -> str:
        """Empty unless the order has been carried out already, and may not be again."""
        runs = [state.run for state in self._ledger.states()]
        begun = list(filter(order.began, runs))
        if not begun or not (self._standing().is_awaited or any(map(self._has_spent, begun))):
            return ""
        flag = "--update" if order.update else "--new-run"
        return (
            f"{flag} was given with these arguments before, and a restart must not spend epsilon or a budget again. "
            f"So no further run is begun. For one, give the same command with `{flag} --again {runs[-1].id[:8]}`"
        )

    def first_run(self, before: Run | None, order: Order) -> Run:
        """As `succession.first_run`. Call it in the transaction that stores the run."""
        if reason := self.why_not_new(order):
            with contextlib.suppress(InputError):
                is_its_own = before is not None and order.began(before)
                if is_its_own and (run := succession.first_run(before, order.settings, order.parties)) is before:
                    logs.warning("no further run", reason=reason)
                    return run
            raise InputError(reason)  # another run has taken its place
        is_new = bool(order.digest) and not any(order.began(state.run) for state in self._ledger.states())
        run = succession.first_run(before, order.settings, order.parties, order.new_run, order.update)
        is_awaited = self._standing().is_awaited
        if run is before and not (is_new and is_awaited):
            return run
        run.lineage.order = order.digest or (before.lineage.order if before else "")
        # A ledger that is new or restored cannot tell a new order from one that it has forgotten, unless it asked.
        may_have_forgotten = before is None or (self._ledger.recovering and not is_awaited)
        if is_new and not may_have_forgotten:
            self._keep(_Standing(is_given=True))
        return run

    def doubt(self) -> None:
        """After a restore, the last order may have been carried out."""
        self._keep(_Standing(epsilon=self._standing().epsilon))

    def why_not_begun(self, run: Run, party: str, epsilon: float, spent_elsewhere: int) -> str:
        """Empty unless the run would spend anew with no order.

        `epsilon` is all that the party has logged, and `spent_elsewhere` is of a budget that this ledger never knew.
        """
        if run.has_begun:
            return ""
        standing = self._standing()
        spent = max(self._ledger.lodged(party).epsilon, epsilon)
        if standing.is_given and party not in standing.epsilon:
            standing.epsilon[party] = spent
            self._keep(standing)
        if run.settings.private and spent > standing.epsilon.get(party, 0.0) + _ROUNDING:
            reason = (
                f"party {party!r} has spent epsilon {spent:g} in all, and the run that it last spent on cannot go on. "
                f"Nothing more is spent unasked. To begin again and spend more, {_how_to_order(run)}"
            )
        elif spent_elsewhere and run.settings.budget and not standing.is_given:
            reason = (
                f"party {party!r} comes from a run that spent a budget, and this ledger does not know of it. "
                "If the scheduler's folder was lost, run `hmr recover` on this one to go on with what is left. "
                f"For a whole new budget, {_how_to_order(run)}"
            )
        else:
            return ""
        standing.is_awaited = True
        self._keep(standing)
        return reason
