"""Commands that run a federation on this machine."""

import secrets
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hmr.cli import options
from hmr.cli.notes import noting, warn
from hmr.cli.options import FIRST_RUN, Settings, first_run, with_groups
from hmr_common.errors import InputError
from hmr_common.locations import located, settings_file
from hmr_common.startup import will_read_only

NewRun = Annotated[bool, typer.Option("--new-run", help="Start afresh in a used folder, keeping its logs and caps.")]
Update = Annotated[bool, typer.Option("--update", help="Go on from the last run, with changed parties or data.")]
Again = Annotated[
    str,
    typer.Option(
        metavar="WORD", help="With --new-run or --update, any new word: for one more such run.", show_default=False
    ),
]
Statement = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="With --check, write a page for a privacy officer to sign.")
]


def check_statement(page: Path | None, check: bool) -> None:
    if page and not check:
        raise InputError("--statement goes with --check, since it is to be signed before anything is sent")
    if page:
        options.check_page(page)


def _is_asked_for_again() -> bool:
    """A person at a terminal can answer, and a supervisor cannot."""
    question = "This command has begun a run here before. Begin another, which spends its epsilon or budget again?"
    return sys.stderr.isatty() and typer.confirm(question, default=False, err=True)


class Demo(StrEnum):
    digits = "digits"
    toy = "toy"


@with_groups(options.run, options.layout, options.cells, options.party)
def run(
    data: Annotated[
        list[str], typer.Argument(help="A table, database URL, image folder or .npz for each party, or one .toml file.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="M,...",
            rich_help_panel=FIRST_RUN,
            help="One for all, or one each: blend, logistic, linear, svm, forest, boosting, mlp, cnn, "
            "module:factory, or a model file. Default: blend, or cnn for images.",
        ),
    ] = None,
    test: Annotated[
        str | None, first_run("Labelled data to measure on, in place of held-back rows.", metavar="DATA")
    ] = None,
    out: Annotated[Path | None, first_run("Where the results go. Default: hmr-out.", metavar="DIR")] = None,
    check: Annotated[
        bool,
        first_run("Compare the parties' data, list what would leave, and stop. Nothing is sent.", "--check"),
    ] = False,
    statement: Statement = None,
    new_run: NewRun = False,
    update: Update = False,
    again: Again = "",
    *,
    settings: Settings,
) -> None:
    """Combine the parties' models into one classifier. The same command again resumes.

    Example: hmr run north.csv south.csv east.csv --label species --out out
    """
    from hmr.local.job import job_from_file, make_job

    check_statement(statement, check)
    settings |= options.given(model=options.commas(model), test=test, out=out)
    if len(data) == 1 and (described := settings_file(located(data[0]))):
        job = job_from_file(described, settings)
    else:
        job = make_job([{"data": path} for path in data], settings, "the command line")
    will_read_only(filter(None, [job.test]))  # the parties read their own data
    from hmr.cli import console, leaving, progress, showing, showing_profiles
    from hmr.local import repeats, runner
    from hmr_common.agreement.artefacts import find_artefacts, warnings_about
    from hmr_common.agreement.schemas import agree_for
    from hmr_common.kinds.catalogue import kind_of

    if check:
        with progress.watching() as watcher:
            profiles = runner.compare(job, watcher)
        showing_profiles.show_profiles(profiles)
        schema = agree_for(job.settings, profiles)
        shape = kind_of(schema).in_words()
        classes = "the classes that have enough rows" if job.settings.private else f"{len(schema.classes)} classes"
        console.say(f"\nThe parties agree on {shape} and {classes}. Nothing was sent.")
        leaving.show_allowed(job.terms(schema))
        for text in warnings_about(find_artefacts(profiles)):
            warn(text)
        if statement:
            from hmr.cli.checking import write_statements

            parties = list(zip(job.terms(schema), profiles, strict=True))
            write_statements(statement, parties, [party.name for party in job.parties], on_one_machine=True)
        return
    folder = job.out or Path("hmr-out")
    order = repeats.order_of(job, new_run, update, again)
    if sys.stdin and sys.stdin.isatty() and repeats.why_not_new(order, folder) and _is_asked_for_again():
        order = repeats.order_of(job, new_run, update, again=secrets.token_hex(8))
    with progress.watching() as watcher:
        result = runner.run_job(job, folder, watcher, order)
    showing.show_result(result, folder)
    showing.fail_if_lacking(result)


@with_groups(options.run)
def demo(
    name: Annotated[
        Demo, typer.Argument(help="digits, the default; or toy, the paper's own problem, with pictures.")
    ] = Demo.digits,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: hmr-demo, or hmr-demo-toy.")] = None,
    *,
    settings: Settings,
) -> None:
    """Compare the ways to combine three parties' models, on built-in data. Nothing is downloaded.

    With any flag of the run but --seed, it makes just that one run.

    Example: hmr demo
    """
    import filecmp
    import tempfile

    from hmr.cli import console, progress, showing
    from hmr.demos import digits, story, toy
    from hmr.local import folders, runner
    from hmr.local.job import job_from_file
    from hmr_common.protocol.run_settings import RunSettings

    out = out or Path("hmr-demo-toy" if name is Demo.toy else "hmr-demo")
    write, seed = (
        toy.write if name is Demo.toy else digits.write,
        RunSettings.parse(settings, "the command line").seed,
    )
    folders.check_usable(out)
    if (out / "scheduler").exists() or (out / "data").exists():
        with tempfile.TemporaryDirectory() as scratch:
            names = [path.name for path in write(Path(scratch), seed).parent.iterdir()]
            if filecmp.cmpfiles(scratch, out / "data", names, shallow=False)[0] != names:
                raise InputError(f"{out} holds other work, which is never overwritten; choose another --out")
    path = write(folders.claim(out) / "data", seed)
    compares = name is Demo.digits and not settings.keys() - {"seed"}
    with progress.watching() as watcher:
        result = (
            story.tell(path, out, watcher) if compares else runner.run_job(job_from_file(path, settings), out, watcher)
        )
    if result.choices:
        showing.show_choices(result, out)
    else:
        showing.show_result(result, out)
    if name is Demo.toy:
        console.say(f"The decision regions are in {toy.draw(out, result)}")
    console.say(f"The parties' files and their settings are in {path.parent}, as a pattern for your own.")
    showing.fail_if_lacking(result)


@with_groups(options.layout, options.cells)
def split(
    data: Annotated[str, typer.Argument(help="A table, database URL, image folder or .npz.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Default: parties.")] = Path("parties"),
    parties: Annotated[int, typer.Option(min=1, help="Deal the classes out to this many. Default: 3.")] = 3,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="One party's classes. Repeat it.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Make a party of each value of this column.")] = None,
    overlap: Annotated[float, typer.Option(min=0, max=1, help="The share of rows that go to a random party.")] = 0.0,
    test_share: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of rows for the test file. Default: 0.2.")
    ] = 0.2,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows with the same value are all in the test file, or none is.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Default: 0.")] = 0,
    *,
    settings: Settings,
) -> None:
    """Cut one data set into parties and a test file, to try things out.

    Example: hmr split penguins.csv --label species --by island --out islands
    """
    from hmr.cli import console
    from hmr.demos import splitting
    from hmr_common.settings import Reading

    reading = Reading.parse(settings, "the command line")
    with noting() as notes:
        written = splitting.split(
            located(data), out, reading, parties, classes or (), by, overlap, test_share, seed, notes, group
        )
    console.out.print(console.table(("file", "rows", "classes"), written))
