"""A run's status, as any member may ask for it."""

from hmr_common.protocol.messages import Changes, Status
from hmr_server.core.run import Run
from hmr_server.ledger import Ledger, State

_MARK_ENTRIES = 20_000  # marks x parties in a status, which must fit one message


def _changes(run: Run) -> Changes:
    return Changes(
        spent_before=run.account.before,
        joined=tuple(run.lineage.joined),
        departed=tuple(run.lineage.left),
        retrained=tuple(run.lineage.retrained),
        withdrawn=len(run.lineage.withdrawn) - run.lineage.withdrawn_before,
    )


def status_of(state: State, ledger: Ledger, curve: bool = True) -> Status:
    run = state.run
    kept = 2 if run.settings.joint else 1  # the curve shows the gates without the joint model, too
    return Status(
        run=run.id,
        settings=run.settings,
        members=state.roster,
        stage=run.stage,
        awaited=tuple(run.task.awaited),
        absent=tuple(run.attendance.absent),
        spent=run.account.spent,
        violations=run.violations,
        stop_reason=run.ending.stop_reason,
        finished=run.is_done,
        failure=run.failure,
        seconds_train=state.seconds_train,
        seconds_exchange=state.seconds_exchange,
        bytes_sent=sum(state.bytes_sent.values()),
        marks=ledger.marks(run.id, _MARK_ENTRIES // len(run.parties) // 2, kept) if curve else (),
        flows=ledger.flows(run.id) if curve else (),
        grants=ledger.spent_by_sender(run.id) if curve else {},
        lost=run.account.lost,
        earlier_models=run.lineage.earlier_models,
        changes=_changes(run) if run.lineage.follows else None,
        dropped=tuple(run.lineage.left) if run.lineage.is_afresh else (),
        promise=run.exchange.expected_gain,
        joint_rounds=state.joint_rounds,
        release=state.release,
        silent=tuple(state.silent),
    )
