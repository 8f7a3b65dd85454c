"""The only way out for a row: policy, intent, grant, log, and only then the call."""

import secrets
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hmr_common import limits, logs
from hmr_common.errors import HmrError, Refused, Unreachable
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Example, GrantRequest, Outcome, Task
from hmr_common.rows import Array
from hmr_party.ordinary.choosing import Allowance
from hmr_party.policy.permissions import MOST_WAITING
from hmr_party.run.context import Context
from hmr_party.state.entries import Sent
from hmr_party.state.stores import Choice, Delivery, Intent

Chooser = Callable[[Task, Sequence[Published], Allowance], Choice | Outcome]
_LEAST_FREE_BYTES = 4 * limits.MB


class Outbox:
    """No row reaches a peer unless the policy allows it, the scheduler has granted it, and the log names it."""

    def __init__(self, context: Context) -> None:
        self._context, self._permissions, self._policy = context, context.permissions, context.policy
        self._folder, self._store, self._log = context.folder, context.store, context.log
        self._scheduler, self._roster = context.scheduler, context.roster

    def select(self, task: Task, choose: Chooser, models: Sequence[Published], may_repair: bool) -> Choice | Outcome:
        """The method's choice, among the rows that the policy lets go to receivers that answer."""
        intent = self._store.intent
        if intent and intent.turn == task.number:
            return intent.choice
        away = {member.name for member in self._roster.members if not member.present}
        search = partial(self._search, task, choose, models, may_repair, away)
        if self._policy.review:
            return self._under_review(search, [model.manifest.party for model in models])
        return search(lambda rows: True)

    def _search(
        self,
        task: Task,
        choose: Chooser,
        models: Sequence[Published],
        may_repair: bool,
        away: set[str],
        reviewed: Callable[[Array], Array | bool],
        only: Array | None = None,
        queued: Sequence[tuple[int, str]] = (),
    ) -> Choice | Outcome:
        """Receivers that do not answer are added to `away`. `queued` rows count towards their batches."""
        parties = [model.manifest.party for model in models]

        def permits(rows: Array) -> Array:
            return self._permissions.permits(rows, parties) & [party not in away for party in parties] & reviewed(rows)

        allowance = Allowance(
            already_has=lambda rows: self._permissions.already_has(rows, parties),
            permits=permits,
            may_repair=may_repair and only is None,
            pending=[*((each.row, each.receiver) for each in _unlearned(self._store.pending, task)), *queued],
            room=self._permissions.room(),
            only=only,
        )
        while isinstance(choice := choose(task, models, allowance), Choice):
            silent = {receiver for receiver in choice.receivers if not self._answers(receiver)}
            away.update(silent)
            if not silent and not self._permissions.is_repeat(choice.index, choice.receivers):
                break
        return "absence" if choice == "policy" and away else choice

    def _under_review(self, search: Callable[..., Choice | Outcome], parties: Sequence[str]) -> Choice | Outcome:
        """Send an approved row that still violates. Failing that, ask about another."""
        approved = self._permissions.reviews("approved")

        def is_approved(rows: Array) -> Array:
            cleared = np.zeros((len(rows), len(parties)), bool)
            for index, receivers in approved:
                cleared[rows == index] |= [party in receivers for party in parties]
            return cleared

        if only := sorted({index for index, _ in approved}):
            choice = search(is_approved, np.array(only))
            if isinstance(choice, Choice):
                return choice
        undecided = self._permissions.reviews("waiting")
        waiting = [index for index, _ in undecided]
        if len(waiting) >= MOST_WAITING:
            return "review"
        queued = [
            (index, to)
            for index, receivers in (*approved, *undecided)
            for to in receivers
            if not self._permissions.already_has(np.array([index]), [to]).any()
        ]
        choice = search(lambda rows: ~np.isin(rows, waiting)[:, None] & ~is_approved(rows), queued=queued)
        if not isinstance(choice, Choice):
            return "review" if waiting and choice != "more" else choice
        if not choice.receivers:
            return choice
        self._permissions.queue(choice.index, choice.receivers)
        logs.warning("a row waits for review", receivers=choice.receivers, command=f"hmr review {self._folder}")
        return "review"

    def _answers(self, party: str) -> bool:
        """A grant spent on a receiver that is down would disclose a row for nothing."""
        try:
            self._roster.peer(party).ping()
        except (Unreachable, Refused) as error:
            logs.warning("receiver skipped", party=party, reason=str(error))
            return False
        return True

    def in_the_papers_terms(self, task: Task, choice: Choice) -> dict[str, Any]:
        """The fields of a `Violation` in the log."""
        classes, local = self._context.schema.classes, self._context.local
        return {
            "turn": task.number,
            "source": str(local.sources[choice.index]),
            "margin": round(choice.rho, 6),
            "y": classes[local.training.y[choice.index]],
            "y_minus": classes[choice.y_minus],
            "i_plus": choice.i_plus,
            "i_minus": choice.i_minus,
        }

    def _intend(self, task: Task, choice: Choice) -> Example:
        """Store the intent, or reuse the one stored for this turn."""
        intent = self._store.intent
        if not intent or intent.turn != task.number:
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise HmrError(f"the disk that holds {self._folder} is full, so no row is sent; free space and restart")
            intent = Intent(turn=task.number, choice=choice, exchange=secrets.token_hex(16), salt=secrets.token_hex(16))
            self._store.intent = intent
        row, classes = self._context.local.training[[choice.index]], self._context.schema.classes
        return Example(
            exchange=intent.exchange,
            cells=self._context.setup.kind.to_cells(row.rows),
            label=classes[row.y[0]],
            wrong_label=classes[choice.y_minus],
            i_plus=choice.i_plus,
            i_minus=choice.i_minus,
            salt=intent.salt,
        )

    def send(self, task: Task, choice: Choice) -> tuple[Outcome, list[str]]:
        """Returns the outcome, and the parties that now have the example to learn. Safe to repeat."""
        # Asked again here: the policy may have been tightened between an intent and its retry.
        is_permitted = self._permissions.permits(np.array([choice.index]), choice.receivers).all()
        if not is_permitted or not self._is_cleared(choice):
            return "policy", []
        example = self._intend(task, choice)
        request = GrantRequest(
            exchange=example.exchange, turn=task.number, receivers=choice.receivers, commitment=example.commitment()
        )
        try:
            self._scheduler.grant(request)
        except Refused as refusal:
            logs.warning("no grant", reason=str(refusal))
            return "no_progress", []
        self._log_attempt(task, request, choice, example)
        self._scheduler.lodge()  # so that neither side alone can forget this row
        learners = [self._context.name] if choice.sender_learns else []
        for receiver in choice.receivers:
            try:
                self._roster.peer(receiver).calibrate(example)
                learners.append(receiver)
            except (Unreachable, Refused) as error:
                logs.warning("delivery failed", exchange=example.exchange, receiver=receiver, reason=str(error))
                learners += [receiver] if isinstance(error, Unreachable) else []  # only the reply may be lost
        return "sent", [] if choice.more_follow else learners

    def _is_cleared(self, choice: Choice) -> bool:
        cleared = {
            name for index, names in self._permissions.reviews("approved") if index == choice.index for name in names
        }
        return not self._policy.review or set(choice.receivers) <= cleared

    def _log_attempt(self, task: Task, request: GrantRequest, choice: Choice, example: Example) -> None:
        """From here on the row counts as disclosed, whether or not it arrives."""
        with self._store.database.transaction():
            if self._store.logged_exchange != request.exchange:
                self._log.add(self._entry(task, request, choice), self._store.run_id)
                self._store.logged_exchange = request.exchange
                versions = {version.party: version.number for version in task.versions}
                delivered = [Delivery(choice.index, to, versions.get(to)) for to in choice.receivers]
                self._store.pending = (*_unlearned(self._store.pending, task), *delivered)
                if choice.sender_learns:
                    self._store.add_example(self._context.name, example)
        self._permissions.note_sent(choice.index, choice.receivers)
        logs.event("sent", exchange=request.exchange, receivers=request.receivers)

    def _entry(self, task: Task, request: GrantRequest, choice: Choice) -> Sent:
        row, first_source = self._permissions.counted_as(choice.index)
        fields = self.in_the_papers_terms(task, choice) | request.model_dump()
        if first_source != fields["source"]:
            fields["first_source"] = first_source
        return Sent(row=row, index=choice.index, **fields)


def _unlearned(deliveries: Sequence[Delivery], task: Task) -> list[Delivery]:
    """Those whose receiver has published no version since."""
    versions = {version.party: version.number for version in task.versions}
    return [each for each in deliveries if versions.get(each.receiver) == each.version]
