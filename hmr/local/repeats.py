"""What tells a person's further run on one machine from a restart. See `hmr_server.orders`."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hmr.local.job import Job
from hmr_server.ledger import LEDGER_FILE, Ledger
from hmr_server.orders import Order, Orders

_carried_out: Counter[tuple[Path, str]] = Counter()  # by calls in this process, for each folder and order


def order_of(job: Job, new_run: bool = False, update: bool = False, again: str = "") -> Order:
    arguments = "".join(party.model_dump_json(exclude_defaults=True, exclude={"threads"}) for party in job.parties)
    return Order(job.settings, [party.name for party in job.parties], new_run, update, again, arguments)


def why_not_new(order: Order, out: Path) -> str:
    """Empty unless the order has been carried out in that folder, and may not be again."""
    if not order.digest or not (out / "scheduler" / LEDGER_FILE).exists():
        return ""
    ledger = Ledger(out / "scheduler")
    with contextlib.closing(ledger.database):
        return Orders(ledger).why_not_new(order)


@contextlib.contextmanager
def from_python(order: Order, out: Path, staging: Path) -> Iterator[Order]:
    """A call after one that returned is a further order. A retry is none, and a restarted program repeats its own.

    `staging` is the folder of the call's own files, whose name differs each time.
    """
    order = replace(order, arguments=order.arguments.replace(staging.name, ""))
    key = out.resolve(), order.digest
    yield order if order.again else replace(order, arguments=f"{order.arguments} call {_carried_out[key]}")
    _carried_out[key] += 1
