"""The only way in for another party's row."""

from hmr_common import logs
from hmr_common.errors import Refused
from hmr_common.protocol.messages import Confirmation, Example
from hmr_party.run.context import Context
from hmr_party.state.entries import Received


def receive(context: Context, sender: str, example: Example) -> None:
    """Store an example that has a matching grant. A repeat is acknowledged, and changes nothing."""
    store, commitment = context.store, example.commitment()
    if len(context.setup.kind.from_cells(example.cells)) != 1:
        raise Refused("an example is one row")
    if not {example.label, example.wrong_label} <= set(context.schema.classes):
        raise Refused("the example's labels are not among the agreed classes")
    context.scheduler.confirm(Confirmation(exchange=example.exchange, sender=sender, commitment=commitment))
    with store.database.transaction():
        if (known := store.commitment_of(example.exchange)) is None:
            store.add_example(sender, example)
            context.log.add(Received(exchange=example.exchange, sender=sender, commitment=commitment), store.run_id)
            logs.event("received", exchange=example.exchange, sender=sender)
        elif known != commitment:
            raise Refused("this exchange id has been used")
