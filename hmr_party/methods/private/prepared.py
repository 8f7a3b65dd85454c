"""A party's data for a private run."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmr_common.agreement.schemas import agree_privately
from hmr_common.errors import InputError, listing
from hmr_common.kinds.catalogue import kind_at
from hmr_common.protocol.messages import Report, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import digest
from hmr_common.schema import Profile, Schema
from hmr_party.methods.private import measuring
from hmr_party.methods.private.entering import enter
from hmr_party.methods.private.method import Private, check_epsilon
from hmr_party.rows.declared import Declared
from hmr_party.rows.declared_images import DeclaredImages
from hmr_party.rows.declared_table import DeclaredTable
from hmr_party.rows.groups import Grouping
from hmr_party.run.context import Context
from hmr_party.run.method import Method, Prepared

# What a private run has no use for, or could not keep its guarantee with.
_OF_A_MODEL = ("model", "options", "weights", "trained", "trained_on", "inputs", "expects", "publish")
_NOT_PRIVATE = (*_OF_A_MODEL, "selection", "calibration", "class_weight", "tuning")
_NOT_PRIVATE_POLICY = ("class_counts", "rows_in_model", "review", "clients")


class PrivatePrepared(Prepared):
    @cached_property
    def declared(self) -> Declared:
        settings = self.settings
        stated = [key for key in _NOT_PRIVATE if settings.model_dump(include={key}, exclude_defaults=True).get(key)]
        stated += [key for key in _NOT_PRIVATE_POLICY if getattr(settings.policy, key)]
        if stated:
            raise InputError(
                f"a private run cannot have {', '.join(f'`{key}`' for key in stated)}: only noised statistics leave "
                "a party, and the model is made from those. Leave that out, or run without --private"
            )
        if settings.time:
            raise InputError(
                "a private run cannot have --time, since one row's time could then move another across the split. "
                "Measure on later rows with --test, or with `hmr evaluate`"
            )
        reader = DeclaredTable if kind_at(settings.data).has_columns else DeclaredImages
        return reader(settings, self._notes)

    def is_possible(self) -> bool:
        """This rests on the settings and the file's description, so no row can keep the party out of such a run."""
        try:
            return bool(self.declared)
        except InputError:
            return False

    def _profile(self) -> Profile:
        return self.declared.profile

    def check(self, run: RunSettings) -> None:
        super().check(run)
        if (run.epsilon, run.holdout) not in self._checked:
            self._checked.add((run.epsilon, run.holdout))
            self._warn_of_small_classes(run)
            self._warn_of_large_groups(run)

    @cached_property
    def _checked(self) -> set[object]:
        return set()

    def _warn_of_small_classes(self, run: RunSettings) -> None:
        """Before any epsilon is spent. This is said at the party alone."""
        accountant = measuring.for_training(*run.privacy_for(self.settings.policy), run.joint)
        is_declared = bool(self.declared.profile.classes)
        least = measuring.rows_to_be_named(accountant, is_declared) / (1 - run.holdout)
        counts = Counter(label for label in self.declared.labels.tolist() if label)
        small = [label for label, count in sorted(counts.items()) if count < least]
        if small and run.joint:
            self.note(
                f"class {listing(small)} has under {least:,.0f} rows here. That does no harm if another party has that "
                "many. Otherwise the model may lack the class, and epsilon is spent all the same"
            )
        elif small:
            remedy = (
                "a larger --epsilon" if is_declared else "declaring the labels with --classes, or a larger --epsilon"
            )
            self.note(
                f"class {listing(small)} may be too small for this private run, which needs about {least:,.0f} rows of "
                f"a class at each party to be safe. "
                f"Epsilon is spent even if their rows are then left out. Consider {remedy}"
            )

    def _warn_of_large_groups(self, run: RunSettings) -> None:
        """Likewise. Here no row may move another across the split, so only a person can mend its share."""
        if self.declared.groups is not None and self.settings.group:
            grouping = Grouping(self.settings.group, rows_alone=True, notes=self._notes)
            grouping.foresee(self.declared.groups[self.declared.labels != ""], run.holdout, run.seed)
            self.pass_on_notes()

    def count(self) -> tuple[int, int]:
        labels = self.declared.labels
        return int(np.sum(labels != "")), len(set(labels) - {""})

    def _enter(self, context: Context, schema: Schema) -> Method:
        return Private(context, self.declared.profile.classes, *enter(context, self, self.declared, schema))

    def agree(self, context: Context, task: Task, profiles: Sequence[Profile]) -> tuple[Method, Report]:
        method = self._enter(context, agree_privately(profiles))
        if not context.store.statistics:
            context.store.lost = False  # the run has not begun, so there was nothing of it to lose
        return method, Report(task=task.number, schema_digest=digest(context.store.schema.encode()))

    def resume(self, context: Context) -> Method | None:
        store = context.store
        if not store.statistics:
            check_epsilon(context)
        return self._enter(context, Schema.from_bytes(store.schema.encode(), context.folder)) if store.schema else None
