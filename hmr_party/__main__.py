"""A party of `hmr run`."""

from pathlib import Path

from hmr_common import logs
from hmr_common.children import Ask, Tell, run_child


def main(ask: Ask, tell: Tell) -> None:
    # These are slow to import, and quicker once `run_child` has set the process up.
    from hmr_common.names import SCHEDULER
    from hmr_common.net.certificates import Credentials
    from hmr_common.protocol.run_settings import RunSettings
    from hmr_common.settings import PartySettings, names_a_file
    from hmr_party import service
    from hmr_party.preparation import Preparation

    order = ask()
    settings = PartySettings(**order["settings"])
    logs.log_as_json(settings.name)
    prepared = Preparation(settings, lambda note: tell(note=note))
    data = prepared.for_run(RunSettings(**order["run"]))
    profile = data.describe()
    if order["trial"] and names_a_file(settings.model or "") and (trial := data.trial()):
        trial()
    tell(profile=profile.model_dump(mode="json"))
    order = ask()
    folder, credentials = Path(order["folder"]), Credentials(**order["credentials"])
    route = (order["scheduler"], SCHEDULER), "127.0.0.1:0"
    with service.serving(prepared, folder, credentials, *route, neighbours=order["neighbours"]) as party:
        service.take_part(party, order["patience"])
        tell(done=True)
        ask()  # keep serving until the parent ends us: a peer may still be collecting


if __name__ == "__main__":
    run_child(main)
