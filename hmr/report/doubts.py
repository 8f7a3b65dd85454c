"""Which new rows the figures hold for, and why they may not."""

from hmr.report.records import RunResult
from hmr_common.measures.flattery import in_measure, of_flattery, of_giveaways
from hmr_common.measures.judging import ACCURACY, AUC


def holds_for(result: RunResult) -> str:
    """One line, for under the headline."""
    if result.measured_on == "test":
        return "The figures are for new rows like the test rows."
    if result.by_time:
        whose = "the parties'" if result.by_time == len(result.parties) else f"{result.by_time} of the parties'"
        return f"The figures are from {whose} latest rows, and are for the stretch of time that follows."
    return "The figures are for new rows like these: from the same sites, the same period and the same kind of case."


def _at(count: int, result: RunResult) -> str:
    everyone = len(result.parties)
    return "At every party" if count == everyone else f"At {count} of the {everyone} parties"


def _of_the_parties(result: RunResult) -> list[str]:
    doubts, found = result.doubts, []
    if doubts and doubts.giveaway:
        found.append(
            f"{_at(doubts.giveaway, result)}, a column gives the label away, so the figures may not hold for new "
            "cases. A party's own report names the column, which --ignore leaves out."
        )
    if doubts and (count := doubts.group + doubts.time) and result.measured_on == "held_back":
        measure = AUC if len(result.labels) == 2 else ACCURACY
        flags = " or ".join(["--time COLUMN"] * bool(doubts.time) + ["--group COLUMN"] * bool(doubts.group))
        found.append(
            f"These figures are too high for new cases. {_at(count, result)}, held-back rows have close neighbours "
            f"among the training rows. On rows that lie apart, those parties' own models have "
            f"{'an AUC' if measure == AUC else 'an accuracy'} of about {in_measure(doubts.apart, measure)}, and not "
            f"{in_measure(doubts.near, measure)}. Those parties need {flags}, in a "
            "--new-run. Their own reports say more."
        )
    return found


def warnings(result: RunResult) -> list[str]:
    """A party's own result has what it found itself, with the columns' names."""
    own = result.own_rows
    if not own or not (own.flattery or own.giveaways):
        return _of_the_parties(result)
    said = [of_flattery(own.flattery)] if own.flattery else []
    said += [of_giveaways(own.giveaways)] if own.giveaways else []
    return [f"At {own.party}, {text}." for text in said]
