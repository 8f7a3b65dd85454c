"""The only way out for a row: policy, intent, grant, log, and only then the call."""

import secrets
import shutil
from collections.abc import Callable, Sequence

import numpy as np

from hmr_common import limits, logs
from hmr_common.errors import HmrError, Refused, Unreachable
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Example, GrantRequest, Member, Outcome, PeerLink, Task
from hmr_common.rows import Array
from hmr_party.joining.contact import Contact
from hmr_party.modes.ordinary.context import Context
from hmr_party.policy.permissions import MOST_WAITING
from hmr_party.state.stores import Choice, Intent
from hmr_party.strategies.base import Allowance, Strategy

_LEAST_FREE_BYTES = 4 * limits.MB


class Outbox:
    """No row reaches a peer unless the policy allows it, the scheduler has granted it, and the log names it."""

    def __init__(self, context: Context, scheduler: Contact, peer: Callable[[str], PeerLink]) -> None:
        self._context, self._folder, self._store, self._log = context, context.folder, context.store, context.log
        self._scheduler, self._peer = scheduler, peer
        self._policy, self._permissions = context.setup.settings.policy, context.permissions

    def select(
        self, task: Task, strategy: Strategy, models: Sequence[Published], members: Sequence[Member], may_repair: bool
    ) -> Choice | Outcome:
        """The strategy's choice, among the rows that the policy lets go to receivers that answer."""
        intent = self._store.intent
        if intent and intent.turn == task.number:
            return intent.choice
        parties = [model.manifest.party for model in models]
        versions = {version.party: version.number for version in task.versions}
        pending = [(index, to) for index, to, seen in self._store.pending if versions.get(to) == seen]
        away = {member.name for member in members if not member.present}

        def search(reviewed: Callable[[Array], Array | bool], only: Array | None = None) -> Choice | Outcome:
            def permits(rows: Array) -> Array:
                return (
                    self._permissions.permits(rows, parties) & [party not in away for party in parties] & reviewed(rows)
                )

            bounds = Allowance(
                lambda rows: self._permissions.already_has(rows, parties),
                permits,
                may_repair and only is None,
                pending,
                only,
            )
            while isinstance(choice := strategy.choose(task, models, bounds), Choice):
                silent = {receiver for receiver in choice.receivers if not self._answers(receiver)}
                away.update(silent)
                if not silent and not self._permissions.is_repeat(choice.index, choice.receivers):
                    break
            return "absence" if choice == "policy" and away else choice

        return self._under_review(search, parties) if self._policy.review else search(lambda rows: True)

    def _under_review(self, search: Callable[..., Choice | Outcome], parties: Sequence[str]) -> Choice | Outcome:
        """Send an approved row that still violates. Failing that, ask about another."""
        approved = self._permissions.reviews("approved")

        def is_approved(rows: Array) -> Array:
            cleared = np.zeros((len(rows), len(parties)), bool)
            for index, receivers in approved:
                cleared[rows == index] |= [party in receivers for party in parties]
            return cleared

        declined = [index for index, _ in self._permissions.reviews("declined")]
        if only := sorted({index for index, _ in approved} - set(declined)):
            choice = search(is_approved, np.array(only))
            if isinstance(choice, Choice):
                return choice
        waiting = [index for index, _ in self._permissions.reviews("waiting")]
        if len(waiting) >= MOST_WAITING:
            return "review"
        choice = search(lambda rows: ~np.isin(rows, waiting + declined)[:, None] & ~is_approved(rows))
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
            self._peer(party).ping()
        except (Unreachable, Refused) as error:
            logs.warning("receiver skipped", party=party, reason=str(error))
            return False
        return True

    def describe(self, choice: Choice) -> dict[str, object]:
        """The step in the paper's terms, for the log."""
        context = self._context
        classes = context.setup.schema.classes
        return {
            "source": str(context.local.sources[choice.index]),
            "margin": round(choice.rho, 6),
            "y": classes[context.local.training.y[choice.index]],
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
        row, classes = self._context.local.training[[choice.index]], self._context.setup.schema.classes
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
        if not self._permissions.permits(np.array([choice.index]), choice.receivers).all() or not self._is_cleared(
            choice
        ):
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
                self._peer(receiver).calibrate(example)
                learners.append(receiver)
            except (Unreachable, Refused) as error:
                logs.warning("delivery failed", exchange=example.exchange, receiver=receiver, reason=str(error))
                learners += [receiver] if isinstance(error, Unreachable) else []  # only the reply may be lost
        return "sent", learners

    def _is_cleared(self, choice: Choice) -> bool:
        cleared = {
            name for index, names in self._permissions.reviews("approved") if index == choice.index for name in names
        }
        return not self._policy.review or set(choice.receivers) <= cleared

    def _log_attempt(self, task: Task, request: GrantRequest, choice: Choice, example: Example) -> None:
        """From here on the row counts as disclosed, whether or not it arrives."""
        with self._store.database.transaction():
            if self._store.logged_exchange != request.exchange:
                row, source = self._permissions.counted_as(choice.index)
                named = {"row": row, "index": choice.index}
                named |= {"first_source": source} if source != self._permissions.identity(choice.index)[1] else {}
                self._log.add("sent", self._store.run_id, **request.model_dump(), **named, **self.describe(choice))
                self._store.logged_exchange = request.exchange
                versions = {version.party: version.number for version in task.versions}
                pending = [
                    *self._store.pending,
                    *((choice.index, to, versions.get(to)) for to in choice.receivers),
                ]
                self._store.pending = tuple((row, to, seen) for row, to, seen in pending if versions.get(to) == seen)
                if choice.sender_learns:
                    self._store.add_example(self._context.name, example)
        self._permissions.note_sent(choice.index, choice.receivers)
        logs.event("sent", exchange=request.exchange, receivers=request.receivers)
