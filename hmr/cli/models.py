"""Commands that use a finished model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hmr.cli import options
from hmr.cli.notes import noting, warn
from hmr.cli.options import Proxy, Settings, with_groups
from hmr_common.errors import InputError
from hmr_common.locations import located
from hmr_common.names import column_key
from hmr_common.startup import will_read_only

if TYPE_CHECKING:
    from hmr_common.model.bundle import Bundle

ModelPath = Annotated[Path, typer.Argument(help="A model.hmr file.")]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS=P", help="Predict this class exactly when its probability reaches P. Repeatable."),
]
Abstain = Annotated[
    float, typer.Option(min=0, max=1, help="Give no label below this score, nor to a row far from the parties' rows.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where networks run: auto, cpu, cuda or mps.")]


def _open(model: Path) -> "Bundle":
    from hmr_common.model.bundle import Bundle

    bundle = Bundle.load(model)
    if bundle.shortfall:
        warn(bundle.shortfall)
    return bundle


@with_groups(options.layout, options.cells)
def predict(
    model: Annotated[Path, typer.Argument(help="A model.hmr file; or, with --live, a client's invitation or folder.")],
    data: Annotated[list[str], typer.Argument(help="A table, a database URL, an .npz, a folder of images, or images.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL,...", help="Input columns to copy, such as an id.")
    ] = None,
    abstain_below: Abstain = 0.0,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False,
    threshold: Thresholds = None,
    live: Annotated[bool, typer.Option("--live", help="Ask the running parties. They see your rows.")] = False,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With --live, where the client's key is kept.")
    ] = None,
    proxy: Proxy = None,
    device: Device = "auto",
    *,
    settings: Settings,
) -> None:
    """Write CSV with label, score and party: a row for each input row, in order.

    Example: hmr predict out/model.hmr new.csv --keep patient_id --out predictions.csv
    """
    will_read_only(data)
    from hmr.predict import batch
    from hmr.predict.combiner import Combiner
    from hmr.predict.decision import Decision
    from hmr.predict.predictions import Predictor, Scores
    from hmr_common.encoders import hub
    from hmr_common.net.proxy import proxy_url
    from hmr_common.settings import Reading
    from hmr_common.storage import files

    sources = list(map(located, data))
    scores: Scores
    if live or model.suffix == ".invite":
        from hmr.predict.remote import LiveParties
        from hmr_common.net.enrolment import enrol, state_folder

        folder = state_folder(model, state)
        client = enrol(model, folder, patience=5, proxy=proxy_url(proxy))
        scores = LiveParties(client, folder, warn)
    else:
        scores = Combiner(_open(model), device)
        if proxy and not scores.schema.encoder:
            raise InputError("--proxy goes with --live; a model file needs no connection to the scheduler")
    predictor = Predictor(scores, Reading.parse(settings, "the command line"))
    decision = Decision(scores.schema, options.pairs(threshold, "--threshold"), abstain_below)
    named = [*filter(None, [predictor.reading.key]), *options.commas(keep)]
    kept = list({column_key(name): name for name in named}.values())
    with noting() as notes, hub.through(proxy_url(proxy)):
        batches = (found for source in sources for found in predictor(source, decision, notes, kept))
        if out is None or out == Path("/dev/stdout"):
            batch.write_predictions(predictor, batches, sys.stdout, kept, probabilities)
            return
        options.check_target(out, model, *sources)
        with files.replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            batch.write_predictions(predictor, batches, file, kept, probabilities)


@with_groups(options.layout, options.cells)
def evaluate(
    model: ModelPath,
    data: Annotated[str, typer.Argument(help="Labelled data that no party trained on.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    threshold: Thresholds = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COL", help="Also by each value of it. Repeatable.")] = None,
    against: Annotated[Path | None, typer.Option(metavar="MODEL", help="Compare with this model file.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page that holds no row.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows with the same value here count as one case in intervals.")
    ] = None,
    costs: Annotated[
        str | None,
        typer.Option(metavar="[CLASS=]MISS,ALARM", help="Find the threshold for what a miss and a false alarm cost."),
    ] = None,
    device: Device = "auto",
    *,
    settings: Settings,
) -> None:
    """Measure a model on labelled data.

    Example: hmr evaluate out/model.hmr test.csv --by sex --against last.hmr --report page.html
    """
    from hmr.cli import console, showing_evaluations
    from hmr.predict.combiner import Combiner
    from hmr.predict.costs import Costs
    from hmr.predict.evaluation import Evaluation
    from hmr.predict.json_form import as_dict
    from hmr.predict.seen import SeenRows
    from hmr.report import evaluation_page
    from hmr_common.settings import Reading
    from hmr_common.storage import files

    source = located(data)
    if report:
        options.check_page(report, model, source, *filter(None, [against]))
    reading, thresholds = Reading.parse(settings, "the command line"), options.pairs(threshold, "--threshold")
    with noting() as notes:
        asked = None if costs is None else Costs.parse(costs)
        with_importances = bool(report or as_json)
        evaluation = Evaluation(
            source, reading, thresholds, notes, by or (), group, asked, with_importances, SeenRows(model)
        )
        found = evaluation.of(Combiner(_open(model), device), Combiner(_open(against), device) if against else None)
    if as_json:
        console.say_json(as_dict(found))
    else:
        showing_evaluations.show(found, model, against)
    if report:
        files.write(report, evaluation_page.render(found).encode())
        console.tell(f"Wrote {report}")


def export(
    model: ModelPath,
    onnx: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as ONNX, for use without HMR.")] = None,
    offline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a model file that holds its encoder.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(metavar="DIR", help="A local copy of the model's encoder.")] = None,
) -> None:
    """Write the combined model as ONNX, or as a model file that needs no download.

    Example: hmr export out/model.hmr --onnx model.onnx
    """
    from hmr.cli import console
    from hmr.predict.combiner import Combiner
    from hmr_common.model.export import write_onnx

    if not (onnx or offline):
        raise InputError("say what to write, with --onnx FILE or --offline FILE")
    for target in filter(None, (onnx, offline)):
        options.check_target(target, model)
    bundle = Combiner(_open(model), "cpu").with_encoder(encoder)
    if onnx:
        _, *beside = write_onnx(bundle, onnx)
        console.say(f"Wrote {onnx}. Its metadata lists the classes and the input columns.")
        if beside:
            console.say(f"Its input `vectors` comes from the encoder in {', '.join(map(str, beside))}.")
    if offline:
        bundle.save(offline)
        console.say(f"Wrote {offline}, which predicts with no download.")
