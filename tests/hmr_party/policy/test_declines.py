"""A declined row stays home whatever becomes of its file. Rows are told apart by `id`, which the party ignores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import hmr
from hmr.audit import audit
from hmr_party.policy import review as queue
from tests.support.data import simulate, stripes, three, write
from tests.support.processes import command

NORTH = Path("out/parties/north")
RUN = {"strategy": "paper", "model": "linear", "out": "out", "label": "label", "holdout": 0}
PRIVATE = {"private": True, "epsilon": 50, "model": None, "bounds": {"a": [-3, 3]}, "new_run": True}


def frames():
    """`w` is ignored at first."""
    rng = np.random.default_rng(0)
    return {
        name: frame.astype(dict.fromkeys("abc", float))
        .round(3)
        .assign(id=[f"p{n}" for n in frame.index], w=rng.normal(size=len(frame)).round(3))
        for name, frame in three(rows=20).items()
    }


def run(tables, ignore=("id", "w"), own=None, **settings):
    north, *others = write(tables)
    return simulate([hmr.Party(north, **own or {}), *others], **RUN | {"ignore": list(ignore)} | settings)


def decline_all():
    waiting = queue.review(NORTH)
    assert waiting
    queue.review(NORTH, decline=[row["id"] for row in waiting])
    return waiting


@pytest.fixture
def declined():
    """Their ids, by entry."""
    run(frames(), budget=6, deadline=0.01, own={"policy": {"review": True}})
    return {row["id"]: f"p{int(row['source']) - 2}" for row in decline_all()}


def kept_home(context):
    sources = context.local.sources[~context.may_leave]
    return set(sources if sources.dtype == object else pd.read_csv("north.csv")["id"][sources - 2])


def moved(frame):
    return frame[::-1].reset_index(drop=True)


def edited(frame, ids, **cells):
    frame = frame.copy()
    for column, value in cells.items():
        frame.loc[frame["id"].isin(ids), column] = value
    return frame


def relabelled(frame, ids):
    other = frame["label"].map({"alpha": "delta", "delta": "alpha"})
    return frame.assign(label=other.where(frame["id"].isin(ids), frame["label"]))


def test_a_declined_row_is_not_sent_after_a_column_is_added_and_the_lines_move():
    """Only north may send, so the rows that it asks about are still violations in the next run."""

    def north_alone(tables, policy, **settings):
        north, *others = write(tables)
        parties = [hmr.Party(north, policy=policy), *(hmr.Party(each, policy={"max_rows": 0}) for each in others)]
        return simulate(parties, **RUN, budget=3, deadline=0.01, **settings)

    north_alone(tables := frames(), {"review": True}, ignore=["id", "w"])
    declined = tables["north"].loc[[int(row["source"]) - 2 for row in decline_all()]]
    wanted = declined["a"].to_numpy("float32")

    def declined_first(violations):
        return int(np.isin(violations.x["numbers"][:, 0], wanted).argmax())

    tables = {name: moved(frame) for name, frame in tables.items()}
    trace = north_alone(tables, {}, ignore=["id"], new_run=True, selection=declined_first).trace
    sent = {tables["north"]["id"][int(step["source"]) - 2] for step in trace}
    assert sent
    assert not sent & set(declined["id"])


CHANGES = {
    "added": (lambda frame, ids: frame.assign(d=frame["a"] * frame["b"]), {}),
    "dropped": (lambda frame, ids: frame.drop(columns="b"), {}),
    "all renamed": (lambda frame, ids: frame.rename(columns={"a": "x", "b": "y", "c": "z"}), {}),
    "retyped": (lambda frame, ids: frame.assign(c=np.where(frame["c"] > 0, "high", "low")), {}),
    "read otherwise": (lambda frame, ids: frame, {"scale": dict.fromkeys("abc", 1000)}),
    "keyed": (lambda frame, ids: frame.rename(columns={"a": "x"}), {"key": "id"}),
    "cell corrected": (lambda frame, ids: edited(frame, ids, a=0.5), {}),
    "label corrected": (relabelled, {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_declined_row_is_found_and_no_other_is_kept_home(declined, norths_contexts, change):
    alter, settings = CHANGES[change]
    tables = {name: moved(alter(frame, declined.values())) for name, frame in frames().items()}
    run(tables, budget=0, new_run=True, **settings)
    assert kept_home(norths_contexts[-1]) == set(declined.values())


def test_copies_stay_home_too_and_no_model_may_hold_them(declined, norths_contexts):
    tables = frames()
    copies = tables["north"][tables["north"]["id"] == declined[1]].assign(id="copy", w=9.0)
    tables["north"] = moved(pd.concat([tables["north"], copies]))
    with pytest.raises(hmr.InputError, match="holds its training rows"):
        run(
            tables, ["id"], {"model": KNeighborsClassifier(), "policy": {"rows_in_model": True}}, budget=0, new_run=True
        )
    assert kept_home(norths_contexts[-1]) == {*declined.values(), "copy"}


def test_a_declined_row_does_not_count_in_the_profile(declined):
    tables = frames()
    ids = [declined[1], *[each for each in tables["north"]["id"] if each not in declined.values()][:19]]
    for name, frame in tables.items():
        tables[name] = frame.assign(ward=np.where(frame["id"].isin(ids), "rare", "usual"))
    profiles, describe = {}, hmr.local.in_process._PeerLink.describe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            hmr.local.in_process._PeerLink, "describe", lambda link: profiles.setdefault(link.name, describe(link))
        )
        run(tables, budget=0, new_run=True, policy={"min_summary_rows": 20, "min_category_rows": 5})
    common = {name: profile.columns[-1].common for name, profile in profiles.items()}
    assert "rare" in common["south"] and "rare" not in common["north"]


def test_a_row_that_cannot_be_found_stops_the_party_until_a_person_has_settled_it(declined, norths_contexts):
    first, *others = declined
    tables = frames()
    north = edited(tables["north"], [declined[first]], a=0.1, b=0.2, c=0.3, w=0.4)
    tables["north"] = moved(north[~north["id"].isin([declined[entry] for entry in others])])
    line = 2 + list(tables["north"]["id"]).index(declined[first])
    logged = len(audit([NORTH]).parties[0].entries)
    with pytest.raises(hmr.InputError, match=f"nothing is sent.*`hmr review {NORTH} --found {first}=ROW`"):
        run(tables, budget=3, new_run=True)
    assert len(audit([NORTH]).parties[0].entries) == logged
    assert f"they have: {line} (2)" in command("review", NORTH).stdout

    command("review", "out", f"--found=north:{first}=999", *(f"--gone=north:{entry}" for entry in others))
    with pytest.raises(hmr.InputError, match="cannot be found for sure"):
        run(tables, budget=3, new_run=True)
    assert [row["not_in_data"] for row in json.loads(command("review", NORTH, "--json").stdout)] == [["999"]]

    queue.settle(NORTH, {first: [str(line)]})
    run(tables, budget=3, new_run=True)
    assert kept_home(norths_contexts[-1]) == {declined[first]}
    assert f"declined entry {first}, once line" in command("audit", "out", "--csv").stdout
    with pytest.raises(hmr.InputError, match="cannot be called gone"):
        queue.settle(NORTH, {first: []})
    run(frames(), budget=0, new_run=True)
    assert kept_home(norths_contexts[-1]) == set(declined.values())


def test_a_row_that_waited_through_a_change_can_still_be_declined(norths_contexts):
    run(frames(), budget=6, deadline=0.01, own={"policy": {"review": True}})
    tables = {name: moved(frame) for name, frame in frames().items()}
    run(tables, ["id"], budget=0, new_run=True)
    ids = {f"p{int(row['source']) - 2}" for row in decline_all()}
    run(tables, ["id"], budget=0)
    assert kept_home(norths_contexts[-1]) == ids


def test_a_private_run_leaves_out_the_same_rows_whichever_others_there_are(declined, counted):
    tables = frames()
    north = moved(tables["north"].assign(d=1))
    for rows in (north, north[north["id"].isin(declined.values()) | (north.index % 2 == 0)]):
        counted.clear()
        run(tables | {"north": rows}, **PRIVATE)
        run(tables | {"north": rows[~rows["id"].isin(declined.values())]}, **PRIVATE, out=None)
        assert len(counted) == len(tables)
    with pytest.raises(hmr.InputError, match="cannot be found for sure"):
        run(tables | {"north": edited(north, declined.values(), a=0.5)}, **PRIVATE)


def test_a_declined_image_is_found_under_another_name_size_and_label(norths_contexts):
    for name, classes in {"north": (0, 1), "south": (0, 1, 2)}.items():
        for number, (image, label) in enumerate(zip(*stripes(classes, rows=8), strict=True)):
            Path(name, str(label)).mkdir(parents=True, exist_ok=True)
            shown = image if name == "north" else image.T  # so that the two parties disagree
            Image.fromarray(shown).save(f"{name}/{label}/{number}.png")
    settings = RUN | {"label": None, "budget": 4, "deadline": 0.01}
    simulate([hmr.Party("north", policy={"review": True}), "south"], **settings)
    names = set()
    for row in decline_all():
        names.add(name := f"{1 - int(row['label'])}/new-{row['id']}.png")
        shutil.move(Path("north", row["source"]), Path("north", name))
    simulate(["north", "south"], **settings | {"budget": 0}, new_run=True, image_size=[8, 8])
    assert kept_home(norths_contexts[-1]) == names
    Image.fromarray(np.zeros((12, 12), np.uint8)).save(Path("north", name))
    with pytest.raises(hmr.InputError, match="give its file name"):
        simulate(["north", "south"], **settings, new_run=True)


def test_a_row_of_common_values_is_not_taken_for_another_when_every_age_goes_up():
    def register(labels):
        cells = pd.MultiIndex.from_product([range(40, 70), range(3), range(2)], names=["age", "grade", "sex"])
        frame = cells.to_frame(index=False)
        return frame.assign(label=np.where(frame["grade"] > 0, *labels))

    tables = {"north": register("ab"), "south": register("bc")}
    run(tables, ignore=(), budget=3, deadline=0.01, own={"policy": {"review": True}})
    (first, *_) = (row for row in queue.review(NORTH) if 41 < tables["north"]["age"][int(row["source"]) - 2] < 68)
    queue.review(NORTH, decline=[first["id"]])
    run(tables | {"north": moved(tables["north"])}, ignore=(), budget=0, new_run=True)
    with pytest.raises(hmr.InputError, match="cannot be found for sure"):
        run({name: frame.assign(age=frame["age"] + 1) for name, frame in tables.items()}, ignore=(), new_run=True)
