"""Real processes that keep every byte which they receive, and search it for planted markers."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import hmr
from tests.support import tap
from tests.support.data import CLASSES, ring, simulate, stripes
from tests.support.logs import entries

LEARNERS = ["logistic", "linear", "svm", "forest", "boosting", "mlp"]


@pytest.fixture(autouse=True)
def _curious(monkeypatch, tmp_path):
    tap.install(monkeypatch, tmp_path / "tap")


def tables(names):
    """Each row's first two cells are its marker, in any of three encodings. So is its patient's name."""
    frames, markers = {}, {}
    for number, name in enumerate(names):
        frame = ring((number, (number + 3) % 6), rows=25, seed=number)
        frames[name] = frame.assign(patient=[f"patient-{name}-{row}-" for row in range(len(frame))])
        for row, pair in enumerate(frame[["a", "b"]].to_numpy()):
            text = f"{pair[0]!s},{pair[1]!s}".encode()
            markers[name, str(row + 1)] = [
                pair.tobytes(),
                pair.astype(float).tobytes(),
                text,
                f"patient-{name}-{row}-".encode(),
            ]
    return frames, markers


def rows_in(content, markers):
    return {row for row, forms in markers.items() if any(form in content for form in forms)}


def heard_by(*names):
    return b"".join(Path("tap", name).read_bytes() for name in names)


def logged_as_given_to(receivers, parties):
    sent = [(name, entry) for name in parties for entry in entries(f"out/parties/{name}", "sent")]
    return {(name, entry["source"]) for name, entry in sent if set(entry["receivers"]) & set(receivers)}


def discrepancies(parties, markers, labels):
    """Who found anything but what the logs say they were given."""
    first, second = list(parties)[:2]
    coalitions = [*((name,) for name in parties), (first, second)]
    found = {
        group
        for group in coalitions
        if {row for row in rows_in(heard_by(*group), markers) if row[0] not in group}
        != {row for row in logged_as_given_to(group, parties) if row[0] not in group}
    }
    found |= {"scheduler rows"} if rows_in(heard_by("scheduler"), markers) else set()
    found |= {"scheduler labels"} if any(label.encode() in heard_by("scheduler") for label in labels) else set()
    with zipfile.ZipFile("out/model.hmr") as archive:
        outputs = b"".join(map(archive.read, archive.namelist())) + Path("out/report.html").read_bytes()
    return found | ({"outputs"} if rows_in(outputs + Path("out/result.json").read_bytes(), markers) else set())


@pytest.mark.parametrize(
    "run",
    [{"strategy": "paper"}, {"strategy": "tuned", "joint": True, "tuning": {"joint_rounds": 12, "joint_units": 16}}],
    ids=["paper", "tuned"],
)
def test_with_every_table_learner_each_finds_exactly_what_the_log_says(run):
    frames, markers = tables(LEARNERS)
    found = simulate(frames, model=LEARNERS, label="label", budget=12, out="out", transport="grpc", **run)
    assert found.summary["rows_disclosed"] > 3
    assert not discrepancies(frames, markers, CLASSES)
    assert b"patient-" not in heard_by(*LEARNERS)


@pytest.mark.parametrize("strategy", ["paper", "tuned"])
def test_with_images_each_finds_exactly_what_the_log_says_and_no_name_or_metadata(strategy):
    from PIL import Image, PngImagePlugin

    markers, parties = {}, {"north": (0, 3), "south": (1, 2)}
    for name, classes in parties.items():
        x, y = stripes(classes, 15)
        x[:2] = stripes(parties["south" if name == "north" else "north"], 2, seed=1)[0][:2]  # sure to violate
        for number, (image, label) in enumerate(zip(x, y, strict=True)):
            path = Path(name, CLASSES[label], f"private-name-{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            (info := PngImagePlugin.PngInfo()).add_text("Author", "private-author")
            Image.fromarray(image).save(path, pnginfo=info)
            markers[name, path.relative_to(name).as_posix()] = [
                image[0].tobytes(),
                (image[0] / np.float32(255)).tobytes(),
            ]
    run = {"strategy": strategy, "budget": 3, "options": {"epochs": 10}, "selection": lambda violations: 0}
    assert simulate(list(parties), model="cnn", out="out", transport="grpc", **run).summary["rows_disclosed"] > 0
    assert not discrepancies(parties, markers, CLASSES)
    assert b"private-" not in heard_by(*parties, "scheduler")


def test_the_control_a_leaky_set_up_is_caught_by_every_check(monkeypatch):
    monkeypatch.setenv("HMR_LEAK", "1")
    frames, markers = tables(["north", "south", "east"])
    memoriser = KNeighborsClassifier().fit(frames["east"][["a", "b", "c"]].to_numpy(), frames["east"]["label"])
    simulate(
        frames | {"east": hmr.Party(frames["east"], model=memoriser)},
        label="label",
        budget=2,
        out="out",
        transport="grpc",
    )
    caught = {("north",), ("south",), ("north", "south"), "scheduler rows", "scheduler labels", "outputs"}
    assert discrepancies(frames, markers, CLASSES) == caught
