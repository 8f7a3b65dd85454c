"""All that a party has in one run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hmr_common.errors import HmrError, listing
from hmr_common.graphs.runtime import Runtime
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.columns import Categories
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import InProcess, Scorer
from hmr_common.model.versions import deliver
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.messages import Tally, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.schema import Profile, Schema
from hmr_common.settings import PartySettings, Policy
from hmr_party.importers.catalogue import is_costly
from hmr_party.joining.contact import Contact
from hmr_party.joining.roster import Roster
from hmr_party.learners.base import Setup
from hmr_party.methods import declared_by
from hmr_party.models.peer_models import PeerModels
from hmr_party.policy.permissions import Permissions
from hmr_party.rows.local_data import LocalData, derive_rng
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.part_store import Drafts, PartStore
from hmr_party.state.stores import HeldExample, RunStore


@dataclass
class Context:
    settings: PartySettings
    run: RunSettings  # as the party joined with them; a later board cannot change them
    profile: Profile
    folder: Path
    store: RunStore
    log: DisclosureLog
    parts: PartStore  # peers can fetch whatever is in it
    runtime: Runtime
    scheduler: Contact
    roster: Roster
    note: Callable[[str], None]  # tells the party's operator

    # An ordinary run sets these once there is a schema; see `hmr_party.ordinary.entering`.
    setup: Setup = field(init=False)
    local: LocalData = field(init=False)
    model: object = field(init=False)  # a built-in learner's name, or the user's object
    permissions: Permissions = field(init=False)
    peers: PeerModels = field(init=False)
    drafts: Drafts = field(init=False)
    own: Published | None = None  # the party's latest version
    kept: Manifest | None = None  # in an update, the last run's version, if its base still fits the party's rows
    categories: dict[str, Categories] = field(default_factory=dict)  # of the graphs that `own` runs, by their digests
    enclosed: dict[str, list[bytes]] = field(default_factory=dict)  # parts that go out with the latest manifest
    in_process: InProcess = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def policy(self) -> Policy:
        return self.settings.policy

    def check_declared(self, kinds: Collection[str]) -> None:
        if undeclared := set(kinds) - declared_by(self.run):
            raise HmrError(f"the run's method does not declare that it discloses {listing(sorted(undeclared))}")

    def disclose(self, kinds: Collection[str], client: str = "") -> None:
        """Call this before those kinds of thing leave. It stops any that the run's method does not declare."""
        self.check_declared(kinds)
        self.log.share(self.store.run_id, kinds, client)

    def profile_of(self, party: str) -> Profile:
        return self.profile if party == self.name else self.roster.peer(party).describe().but(party=party)

    def deliver(self, file: str, model: Bundle) -> None:
        """Write one of the run's models, under the version that the scheduler has given it."""
        content = replace(model, version=self.store.earlier_models + 1).to_bytes()
        deliver(self.folder / file, content, owner_only=file != MODEL_FILE)

    def keep_tally(self, tally: Tally, task: Task) -> None:
        """The last step of `finish`. From then on peers can fetch it."""
        tally = tally.but(joint_end=self.store.joint_end)
        self.disclose(kinds_in(tally))
        self.store.tally = self.log.with_totals(tally, self.store.run_id)
        self.store.finished_in = task.number

    # In an ordinary run.

    @property
    def schema(self) -> Schema:
        return self.setup.schema

    @property
    def may_leave(self) -> Array:
        """For each training row, whether the policy lets it leave."""
        return self.permissions.may_leave

    @property
    def weight(self) -> int:
        """The rows that the party counts for in the open task."""
        return self.peers.models[self.name].manifest.rows or len(self.local.training)

    def rng(self, *keys: object) -> np.random.Generator:
        return derive_rng(self.run.seed, self.name, *keys)

    def secret_rng(self, *keys: object) -> np.random.Generator:
        """As repeatable as `rng`, but peers, who know the seed, cannot draw the same numbers."""
        return self.rng(self.local.secret, *keys)

    def training_rng(self, *keys: object) -> np.random.Generator:
        """For a base. A network's is secret, since known first weights and batches help to undo training."""
        is_classical = isinstance(self.model, str) and not is_costly(self.model)
        return self.rng(*keys) if is_classical or not self.local.by_content else self.secret_rng(*keys)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(rows, self.schema, self.drafts, self.runtime, self.in_process)

    def labelled(self, examples: Sequence[HeldExample]) -> Labelled:
        rows = Rows.join([self.setup.kind.from_cells(held.example.cells) for held in examples])
        return Labelled(rows, np.array([self.schema.positions[held.example.label] for held in examples]))

    def learned_examples(self) -> list[HeldExample]:
        return [held for held in self.store.examples() if held.learned]

    def on_curve(self) -> list[Published]:
        """Give the party's own versions that are on the accuracy curve, as far as it still holds them."""
        return [Published.at(manifest, self.parts) for manifest in self.store.marked if manifest in self.parts]

    def first_model(self) -> Published | None:
        """Give what the party had before it learned from any other."""
        return min(self.on_curve(), key=lambda model: model.manifest.version, default=None)
