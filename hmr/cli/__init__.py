"""The `hmr` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import pkgutil
import sys
import warnings
from typing import Annotated

import typer

import hmr
from hmr.cli.help import Command, Group
from hmr_common.errors import plain
from hmr_common.startup import start_lightly

# For each panel of the help, its commands as module:function.
_PANELS = {
    "On one machine": "local:demo local:run local:split",
    "With a model": "models:predict models:evaluate serving:serve models:export",
    "Across hosts": "hosts:init hosts:scheduler hosts:party hosts:status hosts:health hosts:recover members:members",
    "Privacy": "records:audit records:review records:erase",
}
_RESUMABLE = ("demo", "run", "party", "scheduler")
_INTERRUPTED = 130  # the status after Ctrl-C


def _version(asked: bool) -> None:
    if asked:
        print(f"hmr {hmr.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on failure. Goes with any command.")] = False,
) -> None:
    """One classifier from several organisations' models, without pooling their data."""


def make_app(wanted: str = "") -> typer.Typer:
    """If a command is `wanted`, it has only that one, since setting up all their flags takes a while."""
    app = typer.Typer(
        cls=Group,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Examples:\n  hmr demo\n  hmr run north.csv south.csv east.csv --label species --out out"
        "\n  hmr predict out/model.hmr new.csv",
    )
    app.callback()(_options)
    panels = {command: panel for panel, commands in _PANELS.items() for command in commands.split()}
    for command in [command for command in panels if command.endswith(f":{wanted}")] or panels:
        found = pkgutil.resolve_name(f"{__name__}.{command}")
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=command.partition(":")[2], rich_help_panel=panels[command])
        else:
            app.command(cls=Command, rich_help_panel=panels[command])(found)
    return app


def main() -> None:
    start_lightly()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.formatwarning = lambda message, *given, **named: f"warning: {plain(message)}\n"
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    debug = "--debug" in sys.argv[:end]
    words = [word for place, word in enumerate(sys.argv) if place and (word != "--debug" or place > end)]
    try:
        make_app(*words[:1])(words, "hmr")
    except SystemExit as ending:
        if ending.code == _INTERRUPTED and words[:1] and words[0] in _RESUMABLE:
            print("\nInterrupted. What was done is kept, and the same command goes on from there.", file=sys.stderr)
        raise
    except Exception as error:
        import traceback

        from hmr.cli.console import complain
        from hmr_common.children import explain

        message, status = explain(error)
        if debug:
            print(plain(traceback.format_exc()), end="", file=sys.stderr)
        complain("error", message)
        sys.exit(status)
