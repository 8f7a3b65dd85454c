import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import hmr
from hmr.predict import evaluation
from tests.support.data import ring, simulate, stripes
from tests.support.processes import invoke
from tests.support.wards import text_of, ward


def evaluate(*arguments):
    return invoke("evaluate", *arguments).stdout


def figures(*arguments):
    return json.loads(evaluate(*arguments, "--json"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A good model, and one that has only one column and spells its classes otherwise."""
    folder, run = tmp_path_factory.mktemp("models"), {"budget": 0, "strategy": "paper", "holdout": 0}
    simulate([ward(3000, 0)], **run).model.save(folder / "good.hmr")
    poor = ward(3000, 1)[["x0", "label"]].replace({"died": "Died", "lived": "Lived"})
    simulate([poor], **run).model.save(folder / "poor.hmr")
    return folder / "good.hmr", folder / "poor.hmr"


def new_rows(count=3000):
    rows = ward(count, 5)
    rng = np.random.default_rng(0)
    rows["sex"] = rng.choice(["F", "f ", "M", ""], count, p=[0.4, 0.1, 0.45, 0.05])
    rows["age"] = rng.integers(20, 90, count)
    rows["name"] = [f"patient-{number}" for number in range(count)]
    rows.to_csv("new.csv", index=False)
    return rows


def auc(model, rows):
    return roc_auc_score(rows["label"] == "died", hmr.load(model).predict_proba(rows)[:, 0])


def test_the_figures_by_subgroup_and_against_another_model_are_those_from_outside(models):
    (good, poor), rows = models, new_rows()
    found = figures(good, "new.csv", "--by", "sex", "--by", "AGE", "--against", poor)
    chances, died = hmr.load(good).predict_proba(rows), rows["label"] == "died"
    assert found["measure"] == "auc"
    assert found["auc_interval"][0] < found["auc"] == pytest.approx(auc(good, rows))
    of_deaths = found["by_class"][0]
    assert of_deaths["average_precision"] == pytest.approx(average_precision_score(died, chances[:, 0]))
    assert (of_deaths["observed"], of_deaths["predicted"]) == pytest.approx((died.mean(), chances[:, 0].mean()))
    assert found["calibration_slope_interval"][0] < 1 < found["calibration_slope_interval"][1]
    by_sex, by_age = ({each["value"]: each for each in by["subgroups"]} for by in found["by"])
    assert list(by_sex) == ["F", "M", "(missing)"]
    assert by_sex["F"]["auc"] == pytest.approx(auc(good, rows[rows["sex"].isin(["F", "f "])]))
    youngest = next(iter(by_age))
    assert (len(by_age), by_age[youngest]["rows"]) == (4, (rows["age"] < int(youngest.removeprefix("under "))).sum())
    assert len(figures(good, "new.csv", "--by", "age", "--type", "age=text")["by"][0]["subgroups"]) == 60 + 1
    against = found["against"]
    assert against["auc"]["gain"] == pytest.approx(auc(good, rows) - auc(poor, rows), abs=1e-4)
    assert against["log_loss"]["other"] == pytest.approx(log_loss(rows["label"], hmr.load(poor).predict_proba(rows)))
    assert (against["auc"]["word"], against["log_loss"]["word"]) == ("gains", "gains")
    assert figures(poor, "new.csv", "--against", good)["against"]["auc"]["word"] == "loses"
    assert figures(good, "new.csv", "--against", good)["against"]["auc"]["word"] == "no difference"
    shown = evaluate(good, "new.csv", "--by", "sex", "--against", poor)
    assert shown.startswith("AUC: ")
    assert all(text in shown for text in ("Calibration slope", "observed", "(missing)", "better"))


def test_dates_are_grouped_by_period_and_strange_labels_give_no_page(models):
    rows = new_rows(600)
    for days, first, count in ((5, "2020", 9), (1, "2020, quarter 1", 7)):
        rows["seen"] = (np.datetime64("2020-01-01") + days * np.arange(600)).astype(str)
        rows.to_csv("new.csv", index=False)
        found = figures(models[0], "new.csv", "--by", "seen")["by"][0]["subgroups"]
        assert (found[0]["value"], len(found)) == (first, count)
    rows["seen"] = pd.to_datetime(rows["seen"]).dt.strftime("%d/%m/%Y")
    rows["dose"] = ["about 3", *(f"{number}.5e1" for number in range(599))]
    rows.to_csv("new.csv", index=False)
    by_date, by_dose = figures(models[0], "new.csv", "--by", "seen", "--by", "dose")["by"]
    assert by_date["subgroups"] == found
    assert [each["rows"] for each in by_dose["subgroups"]] == [150, 150, 150, 150]
    rows.replace({"died": "yes", "lived": "no"}).to_csv("new.csv", index=False)
    with pytest.raises(hmr.InputError, match="knows none of the file's labels"):
        evaluate(models[0], "new.csv", "--report", "p.html")


def test_copies_of_a_case_narrow_no_interval_with_group(models):
    rows = new_rows(600)
    once = figures(models[0], "new.csv")
    rows.loc[rows.index.repeat(5)].to_csv("new.csv", index=False)
    grouped, ungrouped = figures(models[0], "new.csv", "--group", "name"), figures(models[0], "new.csv")
    for key in ("interval", "auc_interval", "log_loss_interval", "calibration_slope_interval"):
        assert np.ptp(grouped[key]) == pytest.approx(np.ptp(once[key]), rel=0.05)
        assert np.ptp(ungrouped[key]) < 0.5 * np.ptp(once[key])


def test_a_large_file_is_sampled_for_all_but_the_headline_figures(models, monkeypatch):
    rows = new_rows()
    monkeypatch.setattr(evaluation, "_MOST_ROWS", 1000)
    found = figures(models[0], "new.csv", "--against", models[1])
    assert (found["rows"], 500 < found["sampled_rows"] <= 1000) == (3000, True)
    assert np.mean(found["auc_interval"]) == pytest.approx(auc(models[0], rows))
    low, high = found["against"]["auc"]["interval"]
    assert 0 < low < auc(models[0], rows) - auc(models[1], rows) < high


def test_the_page_holds_no_row_and_no_small_subgroup(models):
    rows = new_rows(600)
    rows["ward"] = ["<b>large</b>"] * 560 + ["middling"] * 39 + ["isolation"]
    rows.loc[0, "label"] = "mr smith"
    rows.to_csv("secret-name.csv", index=False)
    evaluate(models[0], "secret-name.csv", "--by", "name", "--by", "ward", "--against", models[1], "--report", "p.html")
    page = Path("p.html").read_text()
    text = text_of(page)
    assert all(each in text for each in ("ROC curve", "Precision and recall", "<b>large</b>", "Beside the other model"))
    assert "(all others) 40 " in text  # or the one row in isolation could be had by subtraction
    assert not any(each in page for each in ("patient-", "isolation", "middling", "smith", "secret", "<b>large"))


def test_the_page_does_not_say_which_subgroup_has_a_lone_case(models):
    rows = new_rows(120).assign(label=["died"] + ["moved away"] * 15 + ["lived"] * 104)
    rows.to_csv("new.csv", index=False)
    evaluate(models[0], "new.csv", "--by", "sex", "--report", "p.html")
    assert "died" not in (text := text_of(Path("p.html").read_text()))
    assert "lived" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "height"], "'height'.*--by"),
        (["--report", "new.csv"], "one of the inputs"),
        (["--report", "other.csv"], "must end in .html"),
        (["--report", "nowhere/page.html"], "no folder"),
        (["--report", "page.html"], "needs 10 labelled cases"),
        (["--against", "new.csv"], "not a model.hmr file"),
    ],
)
def test_bad_input_is_named(models, arguments, message):
    new_rows(9)
    with pytest.raises(hmr.InputError, match=message):
        evaluate(models[0], "new.csv", *arguments)
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv"]


def test_many_classes_one_class_and_images(paper_run):
    paper_run.model.save("m.hmr")
    ring(seed=1).to_csv("all.csv", index=False)
    ring([2], seed=1).to_csv("one.csv", index=False)
    assert len(figures("m.hmr", "all.csv")["curves"]) == 6
    evaluate("m.hmr", "one.csv", "--report", "one.html")
    assert "AUC guessing" not in (text := text_of(Path("one.html").read_text()))
    assert "no AUC" in text
    simulate([stripes([0, 1])], budget=0, strategy="paper", out="images")
    np.savez("new.npz", **dict(zip("xy", stripes([0, 1], seed=1), strict=True)))
    assert figures("images", "new.npz")["auc"] > 0.9
    with pytest.raises(hmr.InputError, match="images have no columns"):
        evaluate("images", "new.npz", "--by", "sex")
