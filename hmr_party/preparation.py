"""A party's data and model, loaded and described before anything is stored or sent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hmr_common import files
from hmr_common.data.reading import open_dataset
from hmr_common.disclosures import Terms
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_in
from hmr_common.names import code_key, label_key
from hmr_common.records import digest
from hmr_common.settings import MODEL_SUFFIXES, PartySettings, RunSettings
from hmr_common.strategies import STRATEGIES
from hmr_party.learners import catalogue
from hmr_party.learners.base import Given
from hmr_party.local_data import LocalData
from hmr_party.own_frame import read_own_frame
from hmr_party.user_code import load_object


class Preparation:
    """What a party brings to any run. Making one reads the party's files, and writes and sends nothing."""

    def __init__(self, settings: PartySettings, note: Callable[[str], None]) -> None:
        self.settings, self.note = settings, note
        self._notes: list[str] = []
        try:
            self.dataset = open_dataset(settings, self._notes)
        finally:
            self.pass_on_notes()
        profile = self.dataset.profile(settings.name)
        self.pass_on_notes()
        self.model = catalogue.load_model(settings, kind_in(profile).default_model)
        for plugin in filter(None, (settings.selection, settings.calibration)):
            load_object(plugin)
        key = code_key if profile.coded_labels else label_key
        aliases = {key(old): new for old, new in settings.labels.items()}
        known = [aliases.get(key(label), label) for label in catalogue.known_classes(self.model, settings)]
        have = set(map(key, profile.classes))
        # A model whose classes are not even the party's is refused later, with the remedy.
        extra = [label for label in known if key(label) not in have] if have <= set(map(key, known)) else []
        self.profile = profile.but(
            classes=(*profile.classes, *dict.fromkeys(extra)),
            aliases=aliases,
            allows_summaries=bool(settings.policy.summaries),
            private_summaries=settings.policy.epsilon is not None,
        )

    def pass_on_notes(self) -> None:
        """What the reader has remarked on since the last call. It goes on reading once there is a schema."""
        for text in dict.fromkeys(self._notes):
            self.note(text)
        self._notes.clear()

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

    def check_strategy(self, strategy: str) -> None:
        if STRATEGIES[strategy].retrains and not catalogue.can_retrain(self.model) and not self.settings.calibration:
            model = self.settings.model
            raise InputError(f"{model} cannot be retrained, which `{strategy}` needs; use --strategy tuned")

    def terms(self, run: RunSettings) -> Terms:
        """What decides what may leave, as far as this party knows it. A peer's `epsilon` can only make it less."""
        public_view = run.summaries and self.profile.private_summaries
        return Terms(run, self.settings, table=self.profile.image is None, public_view=public_view)

    def fixed_settings(self) -> dict[str, Any]:
        """What must not change within a run. The policy may, and files may move."""
        fixed = self.settings.model_dump(mode="json", exclude={"data", "encoder", "device", "threads", "policy"})
        for key in ("model", "selection", "calibration"):
            if (spec := fixed[key]) and spec.endswith(MODEL_SUFFIXES):
                fixed[key] = f"a file with digest {digest(files.read(Path(spec)))[:12]}"
        return fixed
