"""Whether the parties' folders and the scheduler's tell the same story."""

from pathlib import Path

from hmr.audit.records import Audit, PartyRecord
from hmr_common.errors import InputError
from hmr_party.state.entries import Received, Sent, Told
from hmr_server.ledger import Granted, Ledger
from hmr_server.receipts import read_receipts


class Reconciliation:
    """Each `check_` adds to the audit's faults, and to what it lists as unfinished."""

    def __init__(self, audit: Audit, ledger: Ledger) -> None:
        self._ledger = ledger
        self._fault, self._unfinished = audit.faults.append, audit.unfinished.append
        self._parties = {party.name: party for party in audit.parties}
        self._states = {state.run.id: state for state in ledger.states()}
        self._grants = {granted.request.exchange: granted for granted in ledger.grants()}
        self._delivered = ledger.deliveries()
        self._sent = {(party.name, entry.exchange) for party in audit.parties for entry in party.of_kind(Sent)}
        self._whole = {party.name for party in audit.parties if not party.lost_until}

    def check_budgets(self) -> None:
        for run in (state.run for state in self._states.values()):
            account = run.account
            granted = sum(grant.run == run.id for grant in self._grants.values())
            if account.lost:
                self._unfinished(f"run {run.id} counts {account.lost} send(s) from before a recovery as spent")
            if granted != account.spent - account.lost - account.before or granted > run.settings.budget:
                self._fault(f"the ledger has {granted} grants for run {run.id}, which spent {account.spent}")

    def check_log(self, party: PartyRecord) -> None:
        heads = [head for head in self._ledger.heads(party.name) if head.entries >= party.lost_until]
        if broken := [head.entries for head in heads if party.links.get(head.entries) != head.hash]:
            self._fault(f"{party.name}: entry {broken[0]} is not the one whose hash the scheduler holds")
        excused = self._ledger.excused(party.name)
        last_known = max(excused, party.lost_until, *(head.entries for head in heads))
        for entry in (entry for entry in party.entries if entry.run in self._states):
            where = f"{party.name}: entry {entry.number}"
            if isinstance(entry, Sent | Received):
                self._check_example(party.name, entry, where, may_be_lost=entry.number <= excused)
            # Clients, a party that was away and a slow delivery may come after the end. The last has its grant.
            is_late = entry.number > last_known and party.name in self._states[entry.run].told_finished
            if is_late and not isinstance(entry, Told | Received):
                self._fault(f"{where} was added after the run had ended")

    def _check_example(self, party: str, entry: Sent | Received, where: str, may_be_lost: bool) -> None:
        grant = self._grants.get(entry.exchange)
        sender = entry.sender if isinstance(entry, Received) else party
        is_granted = grant and (grant.run, grant.sender, grant.request.commitment) == (
            entry.run,
            sender,
            entry.commitment,
        )
        is_unconfirmed = isinstance(entry, Received) and (entry.exchange, party) not in self._delivered
        if may_be_lost and (grant is None or is_unconfirmed):
            self._unfinished(f"{where} is of a grant that the ledger lost before it was recovered")
        elif isinstance(entry, Sent):
            if not grant or not is_granted or grant.request.receivers != entry.receivers:
                self._fault(f"{where} sends a row without a matching grant")
        elif not is_granted or is_unconfirmed:
            self._fault(f"{where} receives an example without a matching grant")
        elif sender in self._whole and (sender, entry.exchange) not in self._sent:
            self._fault(f"{where} receives an example that {sender} has not logged as sent")

    def check_grants(self) -> None:
        for exchange, grant in self._grants.items():
            if grant.sender in self._parties and (grant.sender, exchange) not in self._sent:
                self._check_unlogged(grant)
                continue
            for receiver in (name for name in grant.request.receivers if name in self._parties):
                if exchange in self._parties[receiver].stored:
                    continue
                if (exchange, receiver) in self._delivered:
                    self._unfinished(f"example {exchange} reached {receiver}, whose state no longer records it")
                else:
                    self._unfinished(f"example {exchange} did not reach {receiver}; it counts as disclosed")

    def _check_unlogged(self, grant: Granted) -> None:
        exchange = grant.request.exchange
        if grant.sender not in self._whole:
            self._unfinished(f"grant {exchange} is not in what {grant.sender} kept of its log")
        elif any((exchange, receiver) in self._delivered for receiver in grant.request.receivers):
            self._fault(f"{grant.sender}: example {exchange} was delivered, but is not in its log")
        else:
            self._unfinished(f"grant {exchange} to {grant.sender} was never used")

    def check_receipts(self, folder: Path) -> None:
        """The files are what a sender is handed, and the ledger is what the next ones are written from."""
        try:
            written = [receipt for receipts in read_receipts(folder) for receipt in receipts.examples]
        except InputError as error:
            self._fault(str(error))
            written = []
        erased = self._ledger.erased() | {(each.exchange, each.receiver) for each in written if each.erased}
        due = {(each.exchange, each.receiver) for each in written}
        for exchange, receiver in sorted(erased | due):
            if receiver not in self._parties or exchange not in self._parties[receiver].held:
                continue
            if (exchange, receiver) in erased:
                self._fault(
                    f"{receiver}: a receipt says that example {exchange} was erased, and it still holds it, as after "
                    "a restore. `hmr erase` removes it now, and so does the next run that it takes part in"
                )
            else:
                self._unfinished(f"{receiver} still holds example {exchange}, which was taken back")

    def check_members(self, whole_run: bool) -> None:
        joined = {name for state in self._states.values() for name in state.members}
        for name in sorted(joined - set(self._parties)) if whole_run else ():
            self._fault(f"{name}: its state is missing")
        for party in self._parties.values():
            if party.name not in joined and not all(isinstance(entry, Told) for entry in party.entries):
                self._fault(f"{party.name}: the ledger does not know it")
