"""`hmr serve`."""

from pathlib import Path
from typing import Annotated

import typer

from hmr.cli import options
from hmr.cli.hosts import Certificate, Key, as_service, key_pair
from hmr.cli.models import Abstain, Device, ModelPath, Thresholds
from hmr.cli.options import Settings, with_groups
from hmr_common import limits
from hmr_common.extras import require


@with_groups(options.cells)
def serve(
    model: ModelPath,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Beyond loopback it needs a token.")] = (
        "127.0.0.1:8000"
    ),
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the token that callers must send. Default: $HMR_TOKEN.")
    ] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Answer whoever reaches the port.")] = False,
    certificate: Certificate = None,
    key: Key = None,
    threshold: Thresholds = None,
    abstain_below: Abstain = 0.0,
    max_megabytes: Annotated[
        float, typer.Option(min=0.001, max=1024, metavar="MB", help="The largest request.")
    ] = limits.REQUEST_MEGABYTES,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="The longest that a request may take.")
    ] = limits.REQUEST_SECONDS,
    device: Device = "auto",
    *,
    settings: Settings,
) -> None:
    """Answer POST /predict over HTTP. When the file is replaced, the new version takes over.

    Example: hmr serve out/model.hmr --listen 127.0.0.1:8000
    """
    require("serve", "hmr serve", "fastapi", "uvicorn")
    with as_service("server"):
        from hmr.serving import listening
        from hmr.serving.served import Choices
        from hmr_common.settings import Reading

        rules = listening.rules_for(listen, token_file, no_token, max_megabytes, timeout)
        reading = Reading.parse(settings, "the command line")
        choices = Choices(reading, options.pairs(threshold, "--threshold"), abstain_below, device)
        listening.serve(model, choices, listen, rules, key_pair(certificate, key))
