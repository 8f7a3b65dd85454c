"""A party's part in the task `collect`: it gives its masked share, and adds up everyone's."""

from hmr_common.errors import Unreachable, listing
from hmr_common.measures.totals import HeldBackTotals, name_of
from hmr_party.held_back.totalling import totalling_for
from hmr_party.run.context import Context
from hmr_party.state.shared import Shared

_TRIES = 120  # about a minute, for a peer that answers and is still fetching the tallies


class Collector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tries = 0

    def totals(self, shared: Shared) -> HeldBackTotals | None:
        """It raises Unreachable while a peer may yet give its share."""
        context, me, tallies = self._context, self._context.name, dict(shared.tallies)
        members = [member.name for member in shared.status.members]
        totalling = totalling_for(name_of(shared.status.marks[-1].versions), tallies, members, context.schema.classes)
        if totalling is None:
            return None
        if me in totalling.parties and not tallies[me].share:
            tallies[me] = context.store.tally = tallies[me].but(share=totalling.share(me, context.store))
        shares = {name: tallies[name].share for name in totalling.parties}
        awaited = [name for name, share in shares.items() if share is None]
        if awaited and context.roster.is_patient and self._tries < _TRIES:
            self._tries += 1
            raise Unreachable(f"the totals wait for {listing(awaited)}")
        self._tries = 0
        given = [share for share in shares.values() if share and share.attempt == totalling.attempt]
        return totalling.add_up(given) if len(given) == len(shares) else None
