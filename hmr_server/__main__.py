"""The scheduler of `hmr run`."""

from pathlib import Path

from hmr_common import logs
from hmr_common.children import Ask, Tell, run_child
from hmr_common.net.certificates import Credentials
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.storage import files
from hmr_server import service
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler


def main(ask: Ask, tell: Tell) -> None:
    order = ask()
    logs.log_as_json("scheduler")
    given = order["order"] | {"settings": RunSettings(**order["order"]["settings"])}
    scheduler = Scheduler(files.owner_only_folder(Path(order["folder"])), Order(**given))
    server, port = service.listen(scheduler, "127.0.0.1:0", Credentials(**order["credentials"]))
    tell(address=f"127.0.0.1:{port}")
    service.supervise(scheduler, lambda: tell(progress=scheduler.status(curve=False).model_dump(mode="json")))
    tell(done=True)
    server.wait_for_termination()


if __name__ == "__main__":
    run_child(main)
