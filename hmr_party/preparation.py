"""What a party brings to any run, and the one place where it chooses between an ordinary run and a private one."""

from collections.abc import Callable
from pathlib import Path

from hmr_common.devices import scoring_device
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_at
from hmr_common.locations import located
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings
from hmr_party.methods import declared_by
from hmr_party.methods.private.prepared import PrivatePrepared
from hmr_party.ordinary.prepared import OrdinaryPrepared
from hmr_party.run.method import Prepared


class Preparation:
    """The two kinds of run read a party's files differently, so the files are read once it is known how."""

    def __init__(self, settings: PartySettings, note: Callable[[str], None]) -> None:
        self.note = note
        self._prepare(settings)

    def _prepare(self, settings: PartySettings) -> None:
        self.settings = settings
        self.ordinary = OrdinaryPrepared(settings, self.note)
        self.private = PrivatePrepared(settings, self.note)

    def read_again(self) -> None:
        """For a process that stays for another run."""
        self._prepare(self.settings.but(data=located(self.settings.data)))

    def for_run(self, run: RunSettings) -> Prepared:
        """Refuses a run that this party cannot take part in, or whose kind its policy forbids."""
        if self.settings.policy.private and not run.private:
            raise InputError(
                "this party's policy demands a private run, and this run is not one. Nothing about its rows was sent. "
                "Start the run with --private --epsilon E"
            )
        if not run.private:
            self.private = PrivatePrepared(self.settings, self.note)  # frees whatever was read ahead
        chosen = self.private if run.private else self.ordinary
        chosen.check(run)
        return chosen

    def presumed(self) -> Prepared:
        """Before the run is known: for the kind that the policy points to."""
        return self.private if self.settings.policy.private else self.ordinary

    def read_ahead(self) -> None:
        """Refuse data that suits no run. What suits a private run may wait to be read."""
        if self.presumed() is self.private or not self.private.is_possible():
            self.presumed().describe()

    def scoring_device(self) -> str:
        """Where this party runs its own and its peers' models."""
        has_plain_images = not kind_at(self.settings.data).has_columns and not self.settings.encoder
        return scoring_device(self.settings.device, has_plain_images)

    def keep_in(self, folder: Path) -> None:
        self.ordinary.keep_in(folder)

    def terms(self, run: RunSettings) -> Terms:
        """Give all that decides what may leave."""
        return Terms(run, self.settings, kind_at(self.settings.data).has_columns, declared_by(run))
