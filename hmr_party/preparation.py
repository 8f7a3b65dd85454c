"""A party's data and model, loaded and described before anything is stored or sent."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from hmr_common.data.dataset import Dataset
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_at, kind_in
from hmr_common.kinds.reading import open_dataset
from hmr_common.names import code_key, label_key
from hmr_common.protocol.disclosures import Terms
from hmr_common.records import digest
from hmr_common.schema import Profile
from hmr_common.settings import MODEL_SUFFIXES, PartySettings, RunSettings
from hmr_common.storage import files
from hmr_party.learners import catalogue
from hmr_party.learners.base import Given
from hmr_party.plugins.user_code import load_object
from hmr_party.rows.declared import Declared
from hmr_party.rows.declared_images import DeclaredImages
from hmr_party.rows.declared_table import DeclaredTable
from hmr_party.rows.local_data import LocalData
from hmr_party.rows.own_frame import read_own_frame

# What a private run has no use for, or could not keep its guarantee with.
_NOT_PRIVATE = ("model", "options", "trained", "inputs", "selection", "calibration", "class_weight", "tuning")
_NOT_PRIVATE_POLICY = ("summaries", "class_counts", "rows_in_model", "review", "clients")


class Preparation:
    """What a party brings to any run. It reads the party's files, and writes and sends nothing.

    They are read once it is known how: as `declared` for a private run, and as a `dataset` for any other.
    """

    def __init__(self, settings: PartySettings, note: Callable[[str], None]) -> None:
        self.settings, self.note = settings, note
        self._notes: dict[bool, list[str]] = {True: [], False: []}  # by whether the reading is for a private run
        self._private = settings.policy.private
        self._folder: Path | None = None

    def read_ahead(self) -> None:
        """Before the run is known, refuse data that suits no run. What suits a private run may wait to be read."""
        if self.settings.policy.private or not self.suits_a_private_run():
            self.profile_in(self.settings.policy.private)

    def suits_a_private_run(self) -> bool:
        """This rests on the settings and the file's description, so no row can keep the party out of such a run."""
        try:
            return bool(self.declared)
        except InputError:
            return False

    def profile_in(self, private: bool) -> Profile:
        """What the party tells its peers in a private run, or in any other."""
        self._private = private
        try:
            return self.declared.profile if private else self.profile
        finally:
            self.pass_on_notes()

    @cached_property
    def declared(self) -> Declared:
        settings = self.settings
        stated = [key for key in _NOT_PRIVATE if getattr(settings, key)]
        if stated := stated + [key for key in _NOT_PRIVATE_POLICY if getattr(settings.policy, key)]:
            raise InputError(
                f"a private run cannot have {', '.join(f'`{key}`' for key in stated)}: only noised statistics leave "
                "a party, and the model is made from those. Leave that out, or run without --private"
            )
        reader = DeclaredTable if kind_at(settings.data).has_columns else DeclaredImages
        return reader(settings, self._notes[True])

    @cached_property
    def dataset(self) -> Dataset:
        dataset = open_dataset(self.settings, self._notes[False])
        if self._folder:
            dataset.keep_in(self._folder)
        return dataset

    @cached_property
    def _as_read(self) -> Profile:
        return self.dataset.profile(self.settings.name)

    @cached_property
    def model(self) -> Any:
        return catalogue.load_model(self.settings, kind_in(self._as_read).default_model)

    def keep_in(self, folder: Path) -> None:
        self._folder = folder
        if "dataset" in vars(self):  # it has been read
            self.dataset.keep_in(folder)

    @cached_property
    def profile(self) -> Profile:
        settings, profile, model = self.settings, self._as_read, self.model
        for plugin in filter(None, (settings.selection, settings.calibration)):
            load_object(plugin)
        key = code_key if profile.coded_labels else label_key
        aliases = {key(old): new for old, new in settings.labels.items()}
        known = [aliases.get(key(label), label) for label in catalogue.known_classes(model, settings)]
        have = set(map(key, profile.classes))
        # A model whose classes are not even the party's is refused later, with the remedy.
        covers = have <= set(map(key, known))
        extra = [label for label in known if key(label) not in have] if covers else []
        if known and not covers and isinstance(model, str):
            self._notes[False].append("--classes lacks some of this party's labels, so in this run it has no effect")
        return profile.but(
            classes=(*profile.classes, *dict.fromkeys(extra)),
            aliases=aliases,
            allows_summaries=bool(settings.policy.summaries),
            private_summaries=settings.policy.epsilon is not None,
        )

    def pass_on_notes(self) -> None:
        """What the reader has remarked on since the last call. It goes on reading once there is a schema."""
        for text in dict.fromkeys(self._notes[self._private]):
            self.note(text)
        self._notes[self._private].clear()

    def given(self, local: LocalData) -> Given | None:
        """The training rows as the owner has them, if the party brings its own model to a table."""
        if isinstance(self.model, str) or not kind_in(self.profile).has_raw_columns:
            return None
        features = [
            name
            for name, new in zip(self.dataset.layout, self.profile.layout, strict=True)
            if new != self.profile.label
        ]
        known = catalogue.known_categories(self.model, self.settings.inputs or features)
        return Given(local.training.rows, read_own_frame(self.settings, self.dataset, known).loc[local.sources])

    def check_run(self, run: RunSettings) -> None:
        """Refuse a run that this party cannot take part in, or whose kind its policy forbids."""
        strategy = run.strategy
        if self.settings.policy.private and not run.private:
            raise InputError(
                "this party's policy demands a private run, and this run is not one. Nothing about its rows was sent. "
                "Start the run with --private --epsilon E"
            )
        self.profile_in(run.private)
        if not run.private:
            vars(self).pop("declared", None)  # frees its cells
        if run.outline.retrains and not catalogue.can_retrain(self.model) and not self.settings.calibration:
            model = self.settings.model
            raise InputError(f"{model} cannot be retrained, which `{strategy}` needs; use --strategy tuned")

    def terms(self, run: RunSettings) -> Terms:
        """What decides what may leave, as far as this party knows it. A peer's `epsilon` can only make it less."""
        public_view = run.summaries and self.settings.policy.epsilon is not None
        return Terms(run, self.settings, table=kind_at(self.settings.data).has_columns, public_view=public_view)

    def fixed_settings(self) -> dict[str, Any]:
        """What must not change within a run. The policy may, and files may move."""
        fixed = self.settings.model_dump(mode="json", exclude={"data", "encoder", "device", "threads", "policy"})
        for key in ("model", "selection", "calibration"):
            if (spec := fixed[key]) and spec.endswith(MODEL_SUFFIXES):
                fixed[key] = f"a file with digest {digest(files.read(Path(spec)))[:12]}"
        return fixed

    def recipe(self) -> str:
        """A digest of what else shapes the base: the policy on statistics, and the user's own code.

        These may change within a run, but an update then trains the base again.
        """
        settings = self.settings
        policy = settings.policy.model_dump_json(include={"never_classes", "min_summary_rows", "min_category_rows"})
        modules = [spec.rpartition(":")[0] for spec in (settings.model, settings.calibration) if spec]
        return digest(b"".join([policy.encode(), *(files.read(Path(m)) for m in modules if m.endswith(".py"))]))
