"""The models that a party works with in a task. A peer's may be out of reach, or fail on this party's rows."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from hmr_common.errors import HmrError, InputError, Refused
from hmr_common.model.parts import NO_PROPOSAL, Published
from hmr_common.model.scoring import BadBase
from hmr_common.protocol.messages import Task
from hmr_common.protocol.tasks import TaskKind
from hmr_party.ordinary.publishing import NewVersion, publish
from hmr_party.run.context import Context

Models = Sequence[Published]  # every party's, in the roster's order
T = TypeVar("T")
_OWN_TRIES = 3  # at a task in which the party's own model fails
_MOST_REFITS = 8  # a model that comes and goes must not keep the party publishing for ever


class ModelsAtHand:
    def __init__(self, context: Context, refit: Callable[[Models], NewVersion | None]) -> None:
        """`refit` makes again whatever the party has made from its peers' models."""
        self._context, self._refit = context, refit
        self._refits = 0

    @property
    def _own(self) -> Published:
        if self._context.own is None:
            raise InputError(f"{self._context.folder} holds no model for this run; restore it, or start a new run")
        return self._context.own

    def give_to(self, handler: Callable[[Task, Models], T], task: Task) -> T:
        """Call the handler with the task's models, and again without any part that fails."""
        self._context.peers.begin(task)
        own_failures = 0
        while True:
            try:
                return handler(task, self._models_for(task))
            except BadBase as bad:
                own_failures += not self._go_on_without(bad)
                if own_failures == _OWN_TRIES:
                    raise HmrError(f"this party's own model fails: {bad}. The same command resumes") from bad

    def note_missing(self) -> None:
        """Remember whose models were missing when the own version was made."""
        self._context.store.fitted_without = tuple(sorted(self._context.peers.stale))

    def _models_for(self, task: Task) -> Models:
        context = self._context
        models = context.peers.update(task.versions, self._own)
        # A party that catches up after the end has task 0. Nobody would get a new gate, so only a lost one is replaced.
        if task.number or context.name in context.store.fitted_without:
            self._refit_if_back(models)
        return context.peers.update(task.versions, self._own_in(task))

    def _go_on_without(self, bad: BadBase) -> bool:
        """Set a part that failed aside. Returns False if there is no doing without it."""
        context, own = self._context, self._own
        if bad.base in (own.manifest.base, own.manifest.gate, own.gate and own.gate.trees):
            return False
        is_news = not context.peers.is_refused(bad.base)
        if is_news:
            context.peers.refuse(bad.base, str(bad))
        if bad.base not in own.bases:
            return is_news

        def note_loss() -> None:
            context.store.fitted_without = (context.name,)

        lost = ["gate", *(["joint"] if own.joint and bad.base in own.joint.bases else [])]
        publish(context, NewVersion(NO_PROPOSAL | dict.fromkeys(lost, "")), note_loss)
        return True

    def _refit_if_back(self, models: Models) -> None:
        """Once something is back that the gate was fitted without."""
        context = self._context
        back = set(context.store.fitted_without) - context.peers.stale
        if not back or (self._refits >= _MOST_REFITS and context.name not in back):
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                refitted = self._refit(models)
        except BadBase as bad:
            if not context.peers.is_refused(bad.base):
                raise
            return  # until that part's next chance
        if refitted:
            publish(context, refitted, self.note_missing)
            self._refits += 1
        else:
            self.note_missing()

    def _own_in(self, task: Task) -> Published:
        """All must end with the same model, so `finish` uses the version that the scheduler names, not a newer one."""
        context = self._context
        for version in task.versions if task.kind is TaskKind.FINISH else ():
            if version.party == context.name and version.manifest != self._own.manifest.digest:
                with contextlib.suppress(Refused):
                    named = Published.at(version.manifest, context.parts)
                    is_whole = all(part in context.parts for part in named.scoring_parts)
                    if is_whole and not context.peers.rests_on_refused(named):
                        return named
        return self._own
