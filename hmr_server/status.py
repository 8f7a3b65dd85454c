"""A run's status, as any member may ask for it."""

from hmr_common.protocol.messages import Changes, Status
from hmr_server.ledger import Ledger, State
from hmr_server.run import Run

_MARK_ENTRIES = 20_000  # marks x parties in a status, which must fit one message


def _changes(run: Run) -> Changes:
    return Changes(
        spent_before=run.spent_before,
        joined=tuple(run.joined),
        departed=tuple(run.left_now),
        retrained=tuple(run.retrained),
        withdrawn=len(run.withdrawn) - run.withdrawn_before,
    )


def status_of(state: State, ledger: Ledger, curve: bool = True) -> Status:
    run = state.run
    return Status(
        run=run.id,
        settings=run.settings,
        members=state.roster,
        stage=run.stage,
        awaited=tuple(run.awaited),
        absent=tuple(run.absent),
        spent=run.spent,
        violations=run.violations,
        stop_reason=run.stop_reason,
        finished=run.stage == "done",
        failure=run.failure,
        seconds_train=state.seconds_train,
        seconds_exchange=state.seconds_exchange,
        bytes_sent=sum(state.bytes_sent.values()),
        marks=ledger.marks(run.id, _MARK_ENTRIES // len(run.parties) // 2) if curve else (),
        flows=ledger.flows(run.id) if curve else (),
        grants=ledger.spent_by_sender(run.id) if curve else {},
        lost=run.lost,
        earlier_models=run.earlier_models,
        changes=_changes(run) if run.follows else None,
    )
