"""The `hmr` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
import warnings
from typing import Annotated

import typer

import hmr
from hmr.cli import hosts, local, members, models, records, serving
from hmr_common.errors import plain
from hmr_common.startup import spare_the_collector

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Examples:\n\n  hmr demo\n\n  hmr run north.csv south.csv east.csv --label species --budget 50 --out out"
    "\n\n  hmr predict out/model.hmr new.csv",
)
_PANELS = {
    "On one machine": (local.demo, local.run, local.split),
    "With a model": (models.predict, models.evaluate, serving.serve, models.export),
    "Across hosts": (hosts.init, hosts.scheduler, hosts.party, hosts.status, hosts.health, hosts.recover),
    "Privacy": (records.audit, records.review, records.erase),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(members.app, name="members", rich_help_panel="Across hosts")


def _version(asked: bool) -> None:
    if asked:
        print(f"hmr {hmr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on failure. Goes with any command.")] = False,
) -> None:
    """One classifier from several parties' private models, for a few dozen disclosed rows."""


def main() -> None:
    spare_the_collector()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    usual = warnings.formatwarning  # a library may quote a label or a column name
    warnings.formatwarning = lambda *given, **named: plain(usual(*given, **named))
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    debug = "--debug" in sys.argv[:end]
    try:
        app([word for place, word in enumerate(sys.argv) if place and (word != "--debug" or place > end)], "hmr")
    except Exception as error:
        import traceback

        from hmr.cli.console import complain
        from hmr_common.children import explain

        message, status = explain(error)
        if debug:
            print(plain(traceback.format_exc()), end="", file=sys.stderr)
        complain("error", message)
        sys.exit(status)
