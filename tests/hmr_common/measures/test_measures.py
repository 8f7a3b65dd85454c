from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from hmr.predict import curves
from hmr.predict.depth import in_depth
from hmr.predict.metrics import fitting_measure
from hmr.report import pooling
from hmr_common.measures.bands import RISKS, Bands, band_of
from hmr_common.measures.estimates import Estimate, mean_of
from hmr_common.measures.judging import MEASURES, Answers, Cases
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.measures.verdicts import word_for

seeds = st.integers(0, 2**32)


def labels_of(ill):
    return np.where(ill, "ill", "well").astype(object)


def risks(chances):
    return Answers.of(np.c_[chances, 1 - chances], ["ill", "well"])


def two_models(rng, rows, rate=0.2, copies=1):
    """The first sees the signal with less noise. Each case has that many rows, all alike."""
    ill = rng.random(rows) < rate
    signal = 1.5 * ill + rng.normal(size=rows)
    scores = [expit(1.5 * (signal + rng.normal(0, noise, rows)) - 2.5) for noise in (0.3, 0.8)]
    return labels_of(ill).repeat(copies), *(risks(each.repeat(copies)) for each in scores)


@given(seeds, st.integers(2, 5), st.integers(1, 3))
def test_the_levels_are_scikit_learns(seed, count, decimals):
    rng, classes = np.random.default_rng(seed), list("abcde")[:count]
    labels = np.array(classes * 2 + list(rng.choice(classes, 60)), object)
    answers = Answers.of(rng.random((len(labels), count)).round(decimals) + 0.1, classes)
    answers = Answers(classes, answers.probabilities.round(9), answers.chosen)  # so that both find the same ties
    judged, found = Cases(labels).judge(answers), in_depth(labels, answers)
    areas = [roc_auc_score(labels == label, answers.chance_of(label)) for label in classes]
    assert judged.level("auc").value == pytest.approx(np.mean(areas))
    assert judged.level("log_loss").value == pytest.approx(log_loss(labels, answers.probabilities))
    for each, area in zip(found.by_class, areas, strict=True):
        inside, chances = labels == each.label, answers.chance_of(each.label)
        assert each.auc == pytest.approx(area)
        assert each.average_precision == pytest.approx(average_precision_score(inside, chances))


@pytest.mark.parametrize(("rows", "copies"), [(80, 1), (400, 1), (150, 6)])
def test_intervals_cover_the_truth_about_19_times_in_20(rows, copies):
    rng = np.random.default_rng(0)

    def estimates(labels, better, worse, groups=None):
        cases = Cases(labels, groups)
        one, other = cases.judge(better), cases.judge(worse)
        return [each for measure in MEASURES for each in (one.level(measure), one.gain_over(other, measure))]

    truths, groups = [each.value for each in estimates(*two_models(rng, 200_000))], np.arange(rows).repeat(copies)
    trials = [estimates(*two_models(rng, rows, copies=copies), groups) for _ in range(400)]
    covered = np.mean([[e.low <= truth <= e.high for e, truth in zip(t, truths, strict=True)] for t in trials], axis=0)
    assert covered.min() > 0.91
    assert covered.max() < 0.99


def test_a_paired_interval_is_narrower_than_the_two_levels_suggest():
    labels, better, worse = two_models(np.random.default_rng(0), 2000)
    one, other = map(Cases(labels).judge, (better, worse))
    assert one.gain_over(other, "auc").margin < 0.6 * np.hypot(one.level("auc").margin, other.level("auc").margin)
    assert min(one.gain_over(other, measure).value for measure in MEASURES) > 0


def test_a_few_rows_that_all_agree_are_not_certain():
    judged = Cases(labels_of(np.arange(12) < 6)).judge(risks(np.linspace(0.9, 0.1, 12)))
    assert judged.level("auc").value == judged.level("accuracy").value == 1
    assert max(judged.level("auc").low, judged.level("accuracy").low) < 0.92
    assert word_for(judged.gain_over(judged, "accuracy")) == "too few cases to tell"


@pytest.mark.parametrize(
    ("value", "margin", "word"),
    [
        (0.03, 0.02, "gains"),
        (-0.03, 0.02, "loses"),
        (0.004, 0.01, "no difference"),
        (-0.002, 0.001, "no difference"),
        (0.03, 0.04, "too few cases to tell"),
        (-0.01, 0.015, "too few cases to tell"),
    ],
)
def test_the_four_words(value, margin, word):
    assert word_for(Estimate(value, margin / 1.96)) == word


def test_a_mean_of_independent_estimates():
    mean = mean_of([Estimate(0.1, 0.04, 5), Estimate(0.3, 0.04, 5)])
    assert (mean.value, mean.error, mean.freedom) == pytest.approx((0.2, 0.04 / 2**0.5, 10))
    assert mean_of([Estimate(0.1, 0.04), Estimate(0.3, 0.04)], [3, 1]).value == pytest.approx(0.15)


@pytest.mark.parametrize("stretch", [0.5, 1, 2])
def test_the_calibration_slope_undoes_a_stretch_of_the_log_odds(stretch):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-2, 1.2, 6000)
    ill = rng.random(6000) < expit(log_odds)
    found = in_depth(labels_of(ill), risks(expit(stretch * log_odds)))
    fitted = LogisticRegression(C=1e9, tol=1e-9).fit(stretch * log_odds[:, None], ill)
    assert found.calibration_slope == pytest.approx(fitted.coef_[0, 0], abs=1e-3)
    low, high = found.calibration_slope_interval
    assert low < 1 / stretch < high < 1.25 * low


def banded(chances, inside, noise):
    rows, cases = (np.bincount(band_of(each), minlength=len(RISKS)) for each in (chances, chances[inside]))
    cases = cases + noise * (rows > 0)
    return Bands(label="x", inside=cases.tolist(), outside=(rows - cases).tolist(), noise=(1.0 * (rows > 0)).tolist())


def test_bands_give_the_auc_of_all_the_rows():
    rng, errors, inside = np.random.default_rng(0), [], np.arange(3000) < 280
    for _ in range(20):
        chances = expit(-2.5 + 1.1 * inside + rng.normal(0, 1.2, 3000))
        bands = banded(chances, inside, 0)
        errors.append(bands.auc().value - roc_auc_score(inside, chances))
        made_up, made_up_inside = bands.as_rows()
        assert (len(made_up), made_up_inside.sum()) == (3000, 280)
        assert logit(made_up).std() == pytest.approx(logit(chances).std(), rel=0.03)
    assert np.abs(errors).mean() < 0.004


def test_the_interval_of_an_auc_from_bands_allows_for_their_noise():
    rng, inside, covered, cases = np.random.default_rng(0), np.arange(600) < 40, [], []
    for _ in range(300):
        bands = banded(expit(-3 + inside + rng.normal(size=600)), inside, rng.normal(size=len(RISKS)))
        covered.append(bands.auc().low <= norm.cdf(0.5**0.5) <= bands.auc().high)
        cases.append(bands.as_rows()[1].sum())
    assert 0.92 < np.mean(covered) < 0.99
    assert np.mean(cases) == pytest.approx(40, abs=1)


@given(seeds, st.integers(20, 400), st.integers(1, 4))
def test_every_step_of_a_curve_has_ten_rows(seed, rows, decimals):
    rng = np.random.default_rng(seed)
    inside = np.arange(rows) < rng.integers(10, rows - 9)
    chances = expit(inside + rng.normal(size=rows)).round(decimals)
    found = curves.curves("x", chances, inside)
    flagged = np.multiply(found.recall, inside.sum()) + np.multiply(found.false_positive_rate, (~inside).sum())
    assert all(after - before > 9.9 for before, after in pairwise([0, *flagged]))
    assert flagged[-1] == rows
    assert min(each.rows for each in found.calibration) >= 10
    assert sum(each.rows * each.observed for each in found.calibration) == pytest.approx(inside.sum())


@pytest.mark.parametrize(
    ("classes", "commonest", "accuracy", "measure"),
    [
        (2, 0.5, 0.99, "auc"),
        (8, 0.9, 0.99, "auc"),
        (4, 0.42, 0.5, "auc"),
        (10, 0.1, 0.97, "accuracy"),
        (77, 0.02, 0.4, "accuracy"),
    ],
)
def test_the_measure_fits_the_outcome(classes, commonest, accuracy, measure):
    assert fitting_measure(classes, commonest, accuracy) == measure


@pytest.mark.parametrize("noise", [0, 3])
def test_a_shared_curve_is_drawn_only_if_it_has_the_area_that_is_reported(noise):
    rng, drawn = np.random.default_rng(0), []
    for _ in range(20):
        rows = np.bincount(band_of(expit(rng.normal(0, 2, 200))), minlength=len(RISKS))
        inside = rng.binomial(rows, RISKS) + rng.normal(0, noise, len(rows)) * (rows > 0)
        bands = Bands(label="b", inside=inside.tolist(), outside=(rows - inside).tolist(), noise=(noise,) * len(rows))
        found = pooling._from_bands(HeldBackTotals(bands=(bands,)), ("a", "b"), 1)
        drawn.append(bool(found.curves))
        if drawn[-1]:
            assert roc_auc_score(*bands.as_rows()[::-1]) == pytest.approx(found.auc, abs=0.021)
    assert all(drawn) == (noise == 0)
