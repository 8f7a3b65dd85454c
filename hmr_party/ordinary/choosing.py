"""What a method is told, and what it uses, when it chooses a row to send."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.errors import InputError
from hmr_common.margin import Margins
from hmr_common.protocol.messages import Task
from hmr_common.rows import Array
from hmr_party.plugins import Violations
from hmr_party.plugins.user_code import blaming, load_object
from hmr_party.run.context import Context
from hmr_party.state.stores import Choice


@dataclass(frozen=True)
class Allowance:
    """For some training rows, as rows x parties: who has each already, and who may get it."""

    already_has: Callable[[Array], Array]
    permits: Callable[[Array], Array]
    may_repair: bool
    pending: Sequence[tuple[int, str]] = ()  # rows sent, and to whom, since that receiver last published
    room: int = 0  # how many rows may leave that never have. With 0, `permits` alone says
    only: Array | None = None  # search these rows and no others


def choice_at(place: int, index: int, margins: Margins, parties: Sequence[str], to: Sequence[int]) -> Choice:
    """The training row `index`, whose margin is at `place`, for the parties numbered in `to`."""
    return Choice(
        index=int(index),
        receivers=tuple(parties[party] for party in to),
        rho=float(margins.rho[place]),
        i_plus=parties[margins.i_plus[place]],
        i_minus=parties[margins.i_minus[place]],
        y_minus=int(margins.y_minus[place]),
    )


def ask_rule(
    context: Context, task: Task, indices: Array, margins: Margins, places: Array, parties: Sequence[str]
) -> int | None:
    """Let the user's selection rule pick among `places`, which index `indices` and `margins`."""
    spec, data = context.settings.selection or "", context.local.training[indices[places]]
    classes, names = np.array(context.schema.classes, object), np.array(parties, object)
    violations = Violations(
        x=data.rows.inputs,
        y=classes[data.y],
        rho=margins.rho[places],
        i_plus=names[margins.i_plus[places]],
        i_minus=names[margins.i_minus[places]],
        y_minus=classes[margins.y_minus[places]],
        rng=context.rng(task.number),
    )
    with blaming(f"the selection rule {spec} failed"):
        picked = load_object(spec)(violations)
    if picked is not None and (not isinstance(picked, int | np.integer) or not 0 <= picked < len(places)):
        raise InputError(f"the selection rule must return None or a position below {len(places)}, not {picked!r}")
    return None if picked is None else int(places[picked])
