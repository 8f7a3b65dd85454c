"""`hmr COMMAND --help`. Typer's own shows Python's types, such as `<bool>`, and cannot put the usual flags first."""

import inspect
from typing import Any

from typer.core import TyperCommand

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


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        from rich.padding import Padding
        from rich.table import Table

        from hmr.cli.console import out

        parameters: list[Any] = [each for each in self.get_params(ctx) if not getattr(each, "hidden", False)]
        arguments = " ".join(_written(each) for each in parameters if _is_argument(each))
        width = min(out.width, _WIDEST)
        out.print(
            f"Usage: {ctx.command_path} {arguments} [OPTIONS]\n\n{inspect.cleandoc(self.help or '')}", width=width
        )
        panels: dict[str, list[Any]] = {_ARGUMENTS: [], FIRST_RUN: []}
        for each in parameters:
            panel = _ARGUMENTS if _is_argument(each) else getattr(each, "rich_help_panel", None) or _OPTIONS
            panels.setdefault(panel, []).append(each)
        panels[_OPTIONS] = panels.pop(_OPTIONS, [])
        for title, listed in panels.items():
            table = Table.grid(padding=(0, 2))
            table.add_column(style="bold", no_wrap=True, min_width=24)
            for each in listed:
                table.add_row(_written(each), " ".join(filter(None, [each.help, _default(each)])))
            if listed:
                out.print(f"\n{title}:", style="bold")
                out.print(Padding(table, (0, 0, 0, 2), expand=False), width=width)
