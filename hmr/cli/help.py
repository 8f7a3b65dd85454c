"""`--help`. Typer's own shows Python's types, such as `<bool>`, and cannot put the usual flags first."""

import inspect
from typing import Any

from typer.core import TyperCommand, TyperGroup

from hmr.cli.options import FIRST_RUN

_WIDEST = 110
_ARGUMENTS, _OPTIONS = "Arguments", "Options"


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _written(parameter: Any) -> str:
    """As a person would type it."""
    if _is_argument(parameter):
        name = parameter.name.upper() + "..." * (parameter.nargs != 1)
        return str(name if parameter.required else f"[{name}]")
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or parameter.name.upper()}"


def _default(parameter: Any) -> str:
    """Unless its help gives that already."""
    is_told = "default" in (parameter.help or "").lower()
    return f"Default: {parameter.default}." if parameter.default and not is_told else ""


def _sections(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    """Each heading's lines, as what one types and what it does."""
    sections: dict[str, list[tuple[str, str]]] = {_ARGUMENTS: [], FIRST_RUN: []}
    for name, each in getattr(command, "commands", {}).items():
        heading = each.rich_help_panel if isinstance(each.rich_help_panel, str) else "Commands"
        sections.setdefault(heading, []).append((name, inspect.cleandoc(each.help or "").partition("\n\n")[0]))
    for each in command.get_params(ctx):
        heading = _ARGUMENTS if _is_argument(each) else getattr(each, "rich_help_panel", None) or _OPTIONS
        if not getattr(each, "hidden", False):
            meaning = " ".join(filter(None, [each.help, _default(each)]))
            sections.setdefault(heading, []).append((_written(each), meaning))
    sections[_OPTIONS] = sections.pop(_OPTIONS, [])
    return {heading: lines for heading, lines in sections.items() if lines}


def _show(command: Any, ctx: Any) -> None:
    from rich.padding import Padding
    from rich.table import Table

    from hmr.cli.console import out

    sections, width = _sections(command, ctx), min(out.width, _WIDEST)
    arguments = " ".join(written for written, _ in sections.get(_ARGUMENTS, ()))
    usage = f"{ctx.command_path} {'COMMAND' if isinstance(command, TyperGroup) else arguments} [OPTIONS]"
    out.print(f"Usage: {usage}\n\n{inspect.cleandoc(command.help or '')}", width=width)
    for heading, lines in sections.items():
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True, min_width=24)
        for line in lines:
            table.add_row(*line)
        out.print(f"\n{heading}:", style="bold")
        out.print(Padding(table, (0, 0, 0, 2), expand=False), width=width)
    if command.epilog:
        out.print(f"\n{command.epilog}", width=width)


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _show(self, ctx)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _show(self, ctx)
