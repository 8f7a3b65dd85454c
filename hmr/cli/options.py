"""Flags that several commands share. Each group becomes one dictionary of settings, without the unset ones."""

import functools
import inspect
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hmr_common.errors import InputError
from hmr_common.locations import Location, file_of
from hmr_common.protocol.strategies import STRATEGIES

Settings = dict[str, Any]


Proxy = Annotated[str | None, typer.Option(metavar="URL", help="An HTTP proxy, for the scheduler and any encoder.")]
StrategyName = StrEnum("StrategyName", list(STRATEGIES))  # type: ignore[misc]


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


FIRST_RUN = "Start with these"
first_run = functools.partial(_option, FIRST_RUN)
_file = functools.partial(_option, "Reading data")
_run = functools.partial(_option, "The run")
_policy = functools.partial(_option, "Privacy")


def given(**settings: Any) -> Settings:
    return {key: value for key, value in settings.items() if value is not None and value != [] and value != {}}


def commas(values: Iterable[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def pairs(values: Iterable[str] | None, flag: str) -> dict[str, str]:
    if odd := [value for value in values or () if "=" not in value]:
        raise InputError(f"{flag} takes two parts joined by '=', not {odd[0]!r}")
    if len(found := dict(value.rsplit("=", 1) for value in values or ())) < len(list(values or ())):
        raise InputError(f"{flag} gives the same name twice")
    return found


def check_target(out: Path, *inputs: Location) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file to write")
    if out.exists() and any(path.exists() and out.samefile(path) for path in map(file_of, inputs) if path):
        raise InputError(f"{out} is one of the inputs, and would be lost; name another file")


def check_page(page: Path, *inputs: Location) -> None:
    """A flag whose value was forgotten takes the next word, which may be a file of data."""
    check_target(page, *inputs)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page is written as HTML, so its name must end in .html, unlike {page}")
    if not page.absolute().parent.is_dir():
        raise InputError(f"cannot write {page}: there is no folder {page.parent}")


def layout(
    label: Annotated[
        str | None,
        first_run(
            "The label column: a name, or a position from 1. Default: label, class or target, else the last.",
            metavar="COL",
        ),
    ] = None,
    header: Annotated[bool | None, _file("Whether the first row names the columns.", "--header/--no-header")] = None,
    columns: Annotated[list[str] | None, _file("Names for the columns, in order.", metavar="COL,...")] = None,
    types: Annotated[
        list[str] | None, _file("number, text, date, duration, or prose for free text.", "--type", metavar="COL=TYPE")
    ] = None,
    relabel: Annotated[list[str] | None, _file("Read one label as another.", metavar="OLD=NEW")] = None,
    separator: Annotated[str | None, _file("One character, 'tab' or 'space'.", metavar="CHAR")] = None,
    encoding: Annotated[str | None, _file("Such as cp1250.", metavar="NAME")] = None,
    sheet: Annotated[str | None, _file("The workbook's sheet.", metavar="NAME")] = None,
    skip_rows: Annotated[int | None, _file("Lines to skip at the top.", metavar="N")] = None,
    query: Annotated[str | None, _file("The rows to read, where the data is a database's URL.", metavar="SQL")] = None,
    key_column: Annotated[
        str | None, _file("The column that names each row: the setting `key`.", metavar="COL")
    ] = None,
) -> Settings:
    mapped = given(types=pairs(types, "--type"), labels=pairs(relabel, "--relabel"), columns=commas(columns))
    text = given(separator=separator, encoding=encoding, query=query, key=key_column)
    return given(label=label, header=header, sheet=sheet, skip_rows=skip_rows) | mapped | text


def cells(
    missing: Annotated[list[str] | None, _file("A code for a missing cell.", metavar="[COL=]CODE")] = None,
    rename: Annotated[list[str] | None, _file("Read a column under another name.", metavar="OLD=NEW")] = None,
    scale: Annotated[list[str] | None, _file("Multiply a column, to change its units.", metavar="COL=FACTOR")] = None,
    lacks: Annotated[list[str] | None, _file("Columns that count as empty if absent.", metavar="COL,...")] = None,
    decimal: Annotated[str | None, _file("The decimal mark, '.' or ','.", metavar="CHAR")] = None,
    day_first: Annotated[bool | None, _file("How to read 01/02/2024.", "--day-first/--month-first")] = None,
    encoder: Annotated[
        str | None,
        _file("A pretrained encoder for prose or images: a hub NAME, NAME@REVISION or a folder.", metavar="NAME"),
    ] = None,
) -> Settings:
    codes: dict[str, list[str]] = {}
    for item in missing or ():
        column, _, code = item.rpartition("=")
        codes.setdefault(column or "*", []).append(code)
    mapped = given(missing=codes, rename=pairs(rename, "--rename"), scale=pairs(scale, "--scale"), lacks=commas(lacks))
    return mapped | given(decimal=decimal, day_first=day_first, encoder=encoder)


def run(
    budget: Annotated[
        int | None, _run("How many examples may be sent in all. Default: up to 50, if they would pay.", metavar="N")
    ] = None,
    strategy: Annotated[
        StrategyName | None, _run("tuned, the default, or paper for the paper's Algorithm 1.", metavar="NAME")
    ] = None,
    joint: Annotated[bool, _run("Also train one model together, from masked sums. Sends no row.", "--joint")] = False,
    seed: Annotated[int | None, _run("Default: 0.", metavar="S")] = None,
    holdout: Annotated[
        float | None, _run("The share of rows held back. Default: 0.2, or 0 with --test.", metavar="SHARE")
    ] = None,
    deadline: Annotated[float | None, _run("How long to wait for a slow party.", metavar="SECONDS")] = None,
    private: Annotated[bool, _policy("Let only differentially private statistics leave.", "--private")] = False,
    epsilon: Annotated[float | None, _policy("For --private. Smaller is more private.", metavar="E")] = None,
) -> Settings:
    named = strategy and strategy.value
    return given(budget=budget, strategy=named, seed=seed, holdout=holdout, deadline=deadline) | given(
        private=private or None, epsilon=epsilon, joint=joint or None
    )


def _lists(values: Iterable[str] | None, flag: str) -> dict[str, list[str]]:
    if odd := [value for value in values or () if "=" not in value]:
        raise InputError(f"{flag} takes a column, '=' and a list joined by commas, not {odd[0]!r}")
    lists: dict[str, list[str]] = {}
    for column, _, items in (value.partition("=") for value in values or ()):
        lists.setdefault(column, []).extend(commas([items]))
    return lists


def party(
    ignore: Annotated[list[str] | None, first_run("Columns to leave out.", metavar="COL,...")] = None,
    group: Annotated[
        str | None, first_run("If a person has several rows, the column that says whose they are.", metavar="COL")
    ] = None,
    time: Annotated[
        str | None, first_run("Hold back the latest rows, by this column, which is not learned from.", metavar="COL")
    ] = None,
    image_size: Annotated[int | None, _file("Default: the images' own, up to 32.", metavar="PIXELS")] = None,
    pixel_range: Annotated[
        str | None, _file("The values that are black and white in images of over 8 bits.", metavar="LOW,HIGH")
    ] = None,
    class_weight: Annotated[
        str | None,
        _run(
            "'balanced' makes a party's classes count the same, which distorts the probabilities.", metavar="balanced"
        ),
    ] = None,
    device: Annotated[str | None, _run("Where networks run: auto, cpu, cuda or mps.", metavar="NAME")] = None,
    threads: Annotated[int | None, _run("Threads for each party.", metavar="N")] = None,
    max_rows: Annotated[int | None, _policy("The most distinct rows that a party ever sends.", metavar="N")] = None,
    consent_column: Annotated[str | None, _policy("Only rows with yes here may leave.", metavar="COL")] = None,
    review: Annotated[bool, _policy("Each row waits for `hmr review`.", "--review")] = False,
    class_counts: Annotated[bool, _policy("Share held-back results by class.", "--class-counts")] = False,
    min_joint_parties: Annotated[
        int | None, _policy("The fewest parties in a total of --joint. Default: 3.", metavar="N")
    ] = None,
    bounds: Annotated[list[str] | None, _policy("A number's public range.", metavar="COL=LOW,HIGH")] = None,
    categories: Annotated[list[str] | None, _policy("A column's public categories.", metavar="COL=A,B,...")] = None,
    classes: Annotated[list[str] | None, _policy("The public labels, for --private.", metavar="A,B,...")] = None,
) -> Settings:
    policy = given(
        max_rows=max_rows, consent_column=consent_column, review=review or None, class_counts=class_counts or None
    )
    policy |= given(min_joint_parties=min_joint_parties)
    data = given(ignore=commas(ignore), image_size=image_size, pixel_range=pixel_range and commas([pixel_range]))
    data |= given(
        bounds=_lists(bounds, "--bounds"), categories=_lists(categories, "--categories"), classes=commas(classes)
    )
    return data | given(
        group=group, time=time, class_weight=class_weight, device=device, threads=threads, policy=policy
    )


def with_groups(*groups: Callable[..., Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the groups' flags. It receives them together, as its keyword argument `settings`."""
    flags = {group: inspect.signature(group).parameters for group in groups}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            settings: Settings = {}
            for group, names in flags.items():
                settings |= group(**{name: arguments.pop(name) for name in names})
            command(**arguments, settings=settings)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
        everything = [*own, *(parameter for names in flags.values() for parameter in names.values())]
        wrapper.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in everything}
        return wrapper

    return decorate
