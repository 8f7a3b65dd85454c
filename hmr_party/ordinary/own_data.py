"""A party's rows and model, as an ordinary run reads them."""

from collections import Counter
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common import limits
from hmr_common.data.dataset import Dataset
from hmr_common.data.images.image_set import Images
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_in
from hmr_common.kinds.reading import open_dataset
from hmr_common.names import code_key, label_key
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import digest
from hmr_common.rows import Array, Rows
from hmr_common.schema import Profile, Schema
from hmr_common.settings import Expects
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.importers import catalogue
from hmr_party.importers.declared import settled_input
from hmr_party.importers.image_input import resized_shape
from hmr_party.learners.base import Given, Setup
from hmr_party.plugins.user_code import load_object
from hmr_party.policy.declines import Declines
from hmr_party.rows.holdout import FOLDS
from hmr_party.rows.local_data import LocalData
from hmr_party.rows.own_frame import read_own_frame
from hmr_party.run.method import Prepared


class OwnData(Prepared):
    _folder: Path | None = None

    @cached_property
    def dataset(self) -> Dataset:
        dataset = open_dataset(self.settings, self._notes)
        if isinstance(dataset, Images):
            dataset.is_for_own_model = catalogue.is_own(self.settings)
        if self._folder:
            dataset.keep_in(self._folder)
        return dataset

    @cached_property
    def _as_read(self) -> Profile:
        return self.dataset.profile(self.settings.name)

    @cached_property
    def model(self) -> Any:
        return catalogue.load_model(self.settings, kind_in(self._as_read).default_model)

    @cached_property
    def _expects(self) -> Expects | None:
        """The input of the party's own model, as far as that is known before there is a schema."""
        stated, profile = self.settings.expects, self._as_read
        kind = kind_in(profile)
        if stated and (isinstance(self.model, str) or (kind.has_columns and not kind.has_raw_columns)):
            raise InputError("`expects` describes your own model of images or of a table, and this party gives none")
        if stated and kind.has_columns and stated != Expects(mean=stated.mean, std=stated.std):
            raise InputError("for a table, `expects` takes only `mean` and `std`")
        if kind.has_columns or isinstance(self.model, str):
            return stated
        assert profile.image
        return settled_input(self.model, self.settings, profile.image)

    def _model_size(self) -> tuple[int, ...]:
        expects, image = self._expects, self._as_read.image
        if not (expects and expects.size and image):
            return ()
        return tuple(min(side, limits.IMAGE_SIDE) for side in resized_shape(image, expects))

    def keep_in(self, folder: Path) -> None:
        self._folder = folder
        if "dataset" in vars(self):  # it has been read
            self.dataset.keep_in(folder)

    def heed_declines(self, database: Database, folder: Path) -> None:
        """A declined row then counts as one with no consent, in the profile too."""
        self.declines = Declines(self.settings, database, folder, self._read_under)
        if len(sources := self.declines.sources()):
            self.dataset.keep_home(sources)
            for cached in ("_as_read", "profile"):
                vars(self).pop(cached, None)

    def _read_under(self, schema: Schema) -> tuple[Rows, Array] | None:
        profile = self._as_read
        if (bool(schema.image), schema.encoder) != (bool(profile.image), profile.encoder):
            return None
        return self.dataset.rows(schema), self.dataset.sources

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
            self._notes.append("--classes lacks some of this party's labels, so in this run it has no effect")
        return profile.but(
            classes=(*profile.classes, *dict.fromkeys(extra)),
            aliases=aliases,
            model_size=self._model_size(),
        )

    def setup(self, schema: Schema, local: LocalData) -> Setup:
        """Give what the party's learner needs, before the policy has a say."""
        return Setup(
            schema,
            local.classes,
            self.settings.but(expects=self._expects),
            self.dataset.layout,
            local.held_back_texts,
            given=self._given(local),
            cases=np.unique(local.together, return_inverse=True)[1],
            originals=partial(self._originals, schema, local) if schema.has_plain_images else None,
        )

    def _originals(self, schema: Schema, local: LocalData, places: Array) -> Rows:
        assert isinstance(self.dataset, Images) and schema.image
        return self.dataset.unshrunk(local.sources[places], schema.image)

    def _given(self, local: LocalData) -> Given | None:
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

    def _profile(self) -> Profile:
        return self.profile

    def count(self) -> tuple[int, int]:
        return len(self.dataset.labels), len(self.profile.classes)

    def check(self, run: RunSettings) -> None:
        super().check(run)
        if run.outline.retrains and not catalogue.can_retrain(self.model) and not self.settings.calibration:
            model = self.settings.model
            raise InputError(f"{model} cannot be retrained, which `{run.strategy}` needs; use --strategy tuned")
        if self.settings.trained is False and not catalogue.can_retrain(self.model):
            raise InputError(f"{self.settings.model} cannot be trained again; take out `trained = false`")
        rows, least = self.profile.rows * (1 - run.holdout), FOLDS * self.settings.policy.min_summary_rows
        if run.joint and rows < least:
            self.note(
                f"with about {rows:.0f} training rows, this party is unlikely to count towards `min_joint_parties`, "
                f"which takes about {least}. There is a joint model only if enough others do"
            )
        elif run.joint and not self._has_a_common_class(run):
            self.note(
                f"no class has {self.settings.policy.min_summary_rows} training rows here (`min_summary_rows`), so "
                "this party cannot count towards a joint model. There is one only if enough others do"
            )

    def _has_a_common_class(self, run: RunSettings) -> bool:
        """Beside the rows that are held back, and the fold of check rows."""
        largest = max(Counter(self.dataset.labels.tolist()).values())
        return bool(largest * (1 - run.holdout) * (1 - 1 / FOLDS) >= self.settings.policy.min_summary_rows)

    def recipe(self) -> str:
        """A digest of what else shapes the base: the policy on statistics, and the user's own code.

        These may change within a run, but an update then trains the base again.
        """
        settings = self.settings
        policy = settings.policy.model_dump_json(include={"never_classes", "min_summary_rows", "min_category_rows"})
        modules = [spec.rpartition(":")[0] for spec in (settings.model, settings.calibration) if spec]
        return digest(b"".join([policy.encode(), *(files.read(Path(m)) for m in modules if m.endswith(".py"))]))
