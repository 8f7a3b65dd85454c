"""Every kind of thing that leaves a party: what it is, who gets it, under which settings, and which fields carry it.

`--check` and its statement list the kinds that the run's method declares and the settings allow. A party logs
the kinds that it finds in its messages and manifests, and `audit` and the report list those. The keys are stored in
logs, so they never change.

To add a field to the wire or to a manifest, add its name to one line here. A test fails until it is there.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from hmr_common.protocol.disclosures.concerns import Concern
from hmr_common.protocol.disclosures.terms import Terms

PARTIES = "the other parties"
SCHEDULER = "the scheduler"
MEMBERS = "the scheduler, which shows every member"
RECEIVERS = "the parties that it is sent to"
CLIENTS = "the clients that it allows"


@dataclass(frozen=True)
class Disclosure:
    key: str
    name: str  # a few words
    what: str
    to: str
    when: str = ""  # `applies`, in words
    applies: Callable[[Terms], object] = lambda terms: True  # in a run whose method declares it
    fields: Mapping[str, str] = field(default_factory=dict)  # by message or document, the names of its fields
    replaces: str = ""  # a kind that shares its other fields, and is not in a message that carries this one
    concern: Concern = Concern.RUNNING
    plainly: str | Callable[[Terms], str] = ""  # for a privacy officer, and only what is true under those terms

    def in_plain_words(self, terms: Terms) -> str:
        return self.plainly if isinstance(self.plainly, str) else self.plainly(terms)


def _names(terms: Terms) -> str:
    columns = "every column's name, type and unit, whether it is empty, and any codes or spellings in the settings"
    return "the number of records and every class's name; " + (columns if terms.table else "the images' size")


def _sketches(terms: Terms) -> str:
    columns = f"each column's distribution, as averages of {terms.policy.min_summary_rows} or more values"
    embeddings = "the average and spread of its embeddings"
    return "; ".join([*([columns] if terms.table else []), *([embeddings] if terms.party.wants_encoder else [])])


def _shares(terms: Terms) -> str:
    if terms.run.private:
        return "sums over its records, with noise"
    least = terms.policy.min_joint_parties
    who = (
        "which the other of two parties can work out"
        if least == 2
        else f"read only in a total of {least} or more parties"
    )
    return (
        f"sums, {who}; they show each class's average record and how columns vary together, and can show a single one"
    )


DISCLOSURES = (
    Disclosure(
        "rows",
        "rows",
        "single rows with their labels, and which class and party got each wrong; with an encoder, "
        "prose and photographs go as their embeddings",
        RECEIVERS,
        "a budget, unless `max_rows` or `receivers` allows none",
        lambda terms: terms.sends_rows,
        {
            "Example": "exchange cells label wrong_label i_plus i_minus salt",
            "Cells": "rows numbers texts pixels vectors",
        },
        concern=Concern.RECORDS,
        plainly=lambda terms: f"records that the combined model gets wrong, each with its class and {terms.record}",
    ),
    Disclosure(
        "rows_in_model",
        "all training rows",
        "every one of them, if its model holds them",
        PARTIES,
        "`rows_in_model`",
        lambda terms: terms.policy.rows_in_model,
        concern=Concern.ALL_RECORDS,
        plainly="the model itself holds them",
    ),
    Disclosure(
        "profile",
        "column names and labels",
        "with the row count, types or image size and rough pixel range, label maps, `recode`, codes for missing "
        "values, `bounds`, its encoder, units, how it writes numbers, dates and booleans, "
        "and which columns are withheld, empty, almost empty, constant or scaled, or hold codes, percentages, only 0 "
        "and 1, `None` or odd spaces",
        PARTIES,
        fields={
            "Profile": "party rows classes label layout aliases columns image image_size_fixed text_labels "
            "coded_labels encoder earlier_schema model_size",
            "EncoderSpec": "name digest takes width side revision",
            "ColumnProfile": "name type constant missing bounds scarce vouched unit declared codes words odd_spaces "
            "notation recode booleans percent",
            "Notation": "decimal thousands day_first value_labels declared",
            "ImageShape": "height width channels pixel_range",
        },
        concern=Concern.NAMES,
        plainly=_names,
    ),
    Disclosure(
        "sizes",
        "rough column sizes",
        "each numeric column's typical size and spread, to compare units; a round number near large values that lie "
        "close together; roughly when a column's dates begin and end; and roughly what share of a text column is "
        "in rare categories",
        PARTIES,
        "a table, without `epsilon`",
        lambda terms: terms.table and terms.policy.epsilon is None,
        {"ColumnProfile": "log_size log_spread offset rare_share date_limits"},
        concern=Concern.COLUMNS,
        plainly="each number's typical size, and the rough period of its dates",
    ),
    Disclosure(
        "common_categories",
        "common categories",
        "of a text column with few categories, those that have many rows, to compare spellings",
        PARTIES,
        "a table, without `epsilon`",
        lambda terms: terms.table and terms.policy.epsilon is None,
        {"ColumnProfile": "common"},
        concern=Concern.COLUMNS,
        plainly="common categories",
    ),
    Disclosure(
        "model",
        "model weights with column means and spreads",
        "every version of its model, with its classes and preprocessing, which for a table includes the common "
        "categories; or a stand-in in its place, and how often that agrees with it",
        PARTIES,
        fields={
            "Manifest": "party version schema_digest classes learner base columns agreement",
            "PartRequest": "digest",
            "Chunk": "content total_bytes digest enclosed",
        },
        concern=Concern.MODEL,
        plainly=lambda terms: (
            ("each version of its weights" if terms.party.publish == "model" else "a model that imitates its own")
            + (", with column averages" if terms.table else "")
        ),
    ),
    Disclosure(
        "class_weights",
        "class weights",
        "roughly how common each of its classes is",
        PARTIES,
        "`class_weight`",
        lambda terms: terms.party.class_weight,
        {"Manifest": "class_weights"},
        concern=Concern.MODEL,
        plainly="roughly how common each class is",
    ),
    Disclosure(
        "embedding",
        "features",
        "a table's scaled columns and categories by name, or else the mean, principal axes and spread of its rows as "
        "its network sees them, in which an unusual image can show; 128 axes, or with `joint` up to 1,024 from earlier "
        "layers too",
        PARTIES,
        fields={"Manifest": "embedding_width embedding_names embedding_spread"},
        concern=Concern.MODEL,
        plainly=lambda terms: (
            "how it scales its inputs" if terms.sketches else "the average and main variations of its images"
        ),
    ),
    Disclosure(
        "sketch",
        "column sketches",
        "the means of groups of each column's sorted values, the shares of common categories, and where gaps are; for "
        "embeddings, their mean, principal axes and spread, which with the model show roughly where each class lies",
        PARTIES,
        "a table or an encoder, without `epsilon`",
        lambda terms: terms.sketches and terms.policy.epsilon is None,
        {"Manifest": "sketch"},
        concern=Concern.COLUMNS,
        plainly=_sketches,
    ),
    Disclosure(
        "gate",
        "gates",
        "a network and any trees that show where its rows lie, from which lifelike rows can be drawn; with their "
        "scaling, their weights in the mix, a correction for each class, two numbers on how sure its model is of its "
        "own rows, `publish_every` and the number of rows that its model was trained on",
        PARTIES,
        fields={"Manifest": "gate rows mixing offsets batch"},
        concern=Concern.MODEL,
        plainly="a gate, which is a map of where its records lie, from which lifelike ones can be drawn",
    ),
    Disclosure(
        "proposal",
        "proposed gates and forests",
        "its gate and any built-in forest after learning from examples, even if they are then rejected, and how many "
        "examples those were; they can show the class of each, and roughly where it lies",
        PARTIES,
        "a budget",
        lambda terms: terms.run.budget > 0,
        {"Manifest": "proposal proposed_base lessons"},
        concern=Concern.MODEL,
        plainly="trial versions, which can show roughly what kind of records it received",
    ),
    Disclosure(
        "offer",
        "terms for the joint rounds",
        "a public key, roughly how many rows it trains and checks on, and its policy's minimums",
        PARTIES,
        "`joint`, in both the run and the policy",
        lambda terms: terms.run.joint,
        {
            "Offer": "run key features weight rows check_rows least_parties least_rows end model",
            "Total": "missing",
        },
        concern=Concern.JOINT,
        plainly="a rough count of its records",
    ),
    Disclosure(
        "shares",
        "masked sums",
        "some hundred sums over its rows, mostly gradients, which can be read only in the total of all the parties; "
        "totals show each class's average row, how common it is and how the features vary together, and can show a "
        "single row that the model gets badly wrong; "
        "with two parties, each can work out the other's sums; in a private run every sum is noised first",
        PARTIES,
        "`joint`, in both the run and the policy",
        lambda terms: terms.run.joint,
        {"MaskedShare": "attempt round width content", "Total": "content"},
        concern=Concern.JOINT,
        plainly=_shares,
    ),
    Disclosure(
        "joint",
        "the joint model",
        "weights that rest on all the parties' rows, with their common scaling, and its log loss on all the check rows",
        PARTIES,
        "`joint`, in both the run and the policy",
        lambda terms: terms.run.joint,
        {"Manifest": "joint"},
        concern=Concern.JOINT,
        plainly="the model that is trained from them",
    ),
    Disclosure(
        "declared",
        "declared columns and labels",
        "the label column and the declared columns, as its file's header names and orders them; and what its settings "
        "state: their types, `bounds`, `categories`, `recode`, codes for missing values and way of writing numbers and "
        "dates, any `classes` and label maps, its encoder, and the image size and pixel range",
        PARTIES,
        fields={"Profile": "private", "ColumnProfile": "categories"},
        replaces="profile",
        concern=Concern.NAMES,
        plainly="the declared columns and classes, with their settings",
    ),
    Disclosure(
        "release",
        "noised class statistics",
        "the labels whose noised counts pass a threshold, with noised counts, means and spreads",
        PARTIES,
        concern=Concern.NOISED,
        plainly="counts, averages and spreads of each class that has enough records, and its name",
    ),
    Disclosure(
        "noised_counts",
        "noised held-back counts",
        "how many of its held-back rows the model gets right and wrong, once, with noise; with two classes or a rare "
        "outcome, those rows by class and band of risk",
        MEMBERS,
        "held-back rows",
        lambda terms: terms.run.holdout > 0,
        {"Report": "held_back", "HeldBack": "rows combined_right own_right noise commonest others"},
        concern=Concern.COUNTS,
        plainly="counts of test records by class and predicted risk, with noise",
    ),
    Disclosure(
        "tally",
        "final counts",
        "rows sent in this run and in all runs, rows received, models and gates published, epsilon and delta spent, "
        "whether its model came trained, whose models it lacks, how any joint rounds ended, and which of these kinds "
        "left it",
        PARTIES,
        fields={
            "Tally": "learner rows_sent rows_received rows_in_model summary_classes epsilon delta stale "
            "rows_sent_all_runs joint_end left bases gates came_trained"
        },
        concern=Concern.RUNNING,
        plainly="counts of what it sent",
    ),
    Disclosure(
        "scores",
        "final scores",
        "with `group`, how many groups its held-back rows are in; only if it "
        "has many cases, how many of them four models get right, with noise, and rough balanced accuracy",
        PARTIES,
        "held-back rows",
        lambda terms: terms.run.holdout > 0,
        {"Tally": "balanced_own balanced_initial balanced_final right held_back_groups"},
        concern=Concern.COUNTS,
        plainly=lambda terms: (
            "with many test records, its accuracy, with noise" + ("; how many groups" if terms.party.group else "")
        ),
    ),
    Disclosure(
        "comparisons",
        "comparisons of models",
        "its verdict; whether it has enough cases for an AUC; where the parties' labels differ, any clear loss of "
        "accuracy, in quarters; noised, masked shares of the totals of accuracy, AUC and log loss for several models "
        "and periods, and of the gains on training rows, scaled by a rough count of its cases if it has enough; "
        "masked shares of how many parties have a column that gives the label away, figures that flatter, or `time`, "
        "with roughly how much they flatter and how alike successive rows are; only if it has many cases, the figures "
        "behind its verdict and those of model.hmr without it, with noise",
        PARTIES,
        "held-back rows, unless `comparisons` is false",
        lambda terms: terms.run.holdout > 0 and terms.policy.comparisons,
        {
            "Tally": "findings harm measurements earlier_version",
            "Finding": "measure model word by_much",
            "Pledge": "compared_rows ranks has_earlier lends",
            "Measurement": "measure model against party value error freedom",
        },
        concern=Concern.COMPARISONS,
        plainly="its verdict; how well each model does, with noise, and only in totals unless it has many test records",
    ),
    Disclosure(
        "missed",
        "missed cases",
        "whether model.hmr gets under a third as many right as its own model does, either of its training rows or of "
        "those in classes that only it has",
        PARTIES,
        "`comparisons` not set to false",
        lambda terms: terms.policy.comparisons,
        {"Tally": "misses_own_cases"},
        concern=Concern.COMPARISONS,
        plainly="whether the combined model misses most of its own cases",
    ),
    Disclosure(
        "bands",
        "score bands",
        "for each of up to 20 classes, a noised, masked share of the total of held-back rows in and outside the class, "
        "by band of risk; the total of rows in each band is exact",
        PARTIES,
        "held-back rows, unless `comparisons` or `class_counts` is false",
        lambda terms: terms.run.holdout > 0 and terms.policy.comparisons and terms.policy.class_counts is not False,
        {"Pledge": "bands"},
        concern=Concern.COMPARISONS,
        plainly="totals by true class and predicted risk, with noise",
    ),
    Disclosure(
        "class_counts",
        "counts by class",
        "its held-back rows by true and predicted class, without small cells",
        PARTIES,
        "held-back rows and `class_counts`",
        lambda terms: terms.run.holdout > 0 and terms.policy.class_counts,
        {"Tally": "confusion", "Cell": "label predicted rows"},
        concern=Concern.COUNTS,
        plainly="counts by true and predicted class",
    ),
    Disclosure(
        "contact",
        "contact and progress",
        "its name, address, release of HMR, certificate request, row count (except in a private run) and bytes sent, "
        "how each task ended, the rows and epsilon that it has spent, which examples it has withdrawn or erased, its "
        "last model's number, and digests of its schema, models and log; to the scheduler alone, its relayed calls in "
        "encrypted form",
        MEMBERS,
        fields={
            "EnrolRequest": "name secret signing_request",
            "Frame": "connection serves party content confirmed closed refusal",
            "SyncRequest": "run address rows log bytes_sent report wait protocol "
            "instance rivals spending checked progress start_over release last_model joint_rounds",
            "Spending": "head rows epsilon",
            "Progress": "federation run task spent exchange",
            "LogHead": "entries hash",
            "Report": "task schema_digest version outcome learners retrained withdrawn erased",
            "Version": "party number manifest",
        },
        concern=Concern.RUNNING,
        plainly="its name, address and progress",
    ),
    Disclosure(
        "held_back",
        "held-back counts",
        "a public key; how many rows and groups it holds back, roughly what share of them its policy lets leave, and "
        "how unsure the model is of them; its commonest class in training; at which measurements some answer "
        "differed from the last; a masked share of the totals of right answers",
        PARTIES,
        "held-back rows",
        lambda terms: terms.run.holdout > 0,
        {
            "Tally": "pledge share",
            "Pledge": "key final rows cases doubt commonest versions changed earlier_models",
            "MaskedFigures": "parties attempt content",
        },
        concern=Concern.COUNTS,
        plainly="its commonest class, how many test records it has, and totals of right answers",
    ),
    Disclosure(
        "grants",
        "who sent to whom",
        "for each example that it sends or receives, the parties, the time and a salted digest",
        MEMBERS,
        "a budget",
        lambda terms: terms.run.budget > 0,
        {
            "GrantRequest": "exchange turn receivers commitment",
            "Confirmation": "exchange sender commitment",
        },
        concern=Concern.RUNNING,
        plainly="when it sent or received a record, and with whom",
    ),
    Disclosure(
        "sums",
        "sums over check rows",
        "how well the combined model does on some of its training rows, how that changes with the weight of each "
        "small party, and how many of those rows examples might mend; the parties get the totals, and "
        "whose sums are in them, and every member the gain that is expected",
        SCHEDULER,
        fields={"Report": "sums"},
        concern=Concern.COUNTS,
        plainly="sums of errors on training records, whose totals the parties get",
    ),
    Disclosure(
        "answers",
        "answers to queries",
        "the agreed columns and classes, and its scores for a client's own rows, which come from the model itself "
        "even if it has chosen to publish a stand-in",
        CLIENTS,
        "`clients`",
        lambda terms: terms.policy.clients,
        {"Prediction": "classes scores log_shares version"},
        concern=Concern.ANSWERS,
        plainly="the model's scores for records that a client supplies",
    ),
)

# The scheduler's own messages. They hold the run's settings, and pass on some of what is listed above.
FROM_THE_SCHEDULER = {
    "RunSettings": "strategy budget seed holdout deadline start_deadline private epsilon appraise joint",
    "Board": "run settings members revoked task finished protocol rivals lodged progress ask_again next_version "
    "follows earlier_models",
    "Task": "number kind versions epoch attempt budget_left totals departed withdrawn",
    "Totals": "sums contributors",
    "Member": "name address tls_name rows present release",
    "Status": "run settings members stage awaited absent spent violations stop_reason finished failure "
    "seconds_train seconds_exchange bytes_sent marks flows grants lost earlier_models changes release silent "
    "dropped promise joint_rounds",
    "Changes": "spent_before joined departed retrained withdrawn",
    "Mark": "examples violations seconds bytes_sent versions held_back",
    "Flow": "sender receiver examples",
    "EnrolReply": "certificate",
}
NEVER_SENT = {"Manifest": "adaptation"}  # only site.hmr has it


# No run lets these out, but a stored log may show that they left.
_IN_STORED_LOGS = (
    Disclosure("head", "heads", "a network trained on its rows and on the examples that it received", PARTIES),
    Disclosure(
        "summary",
        "class summaries",
        "counts, means and spreads of each class, with noise only if `epsilon` was set",
        PARTIES,
    ),
)


def described(keys: Iterable[str]) -> list[Disclosure]:
    """In the order above."""
    wanted = set(keys)
    return [kind for kind in (*DISCLOSURES, *_IN_STORED_LOGS) if kind.key in wanted]


def allowed(terms: Terms) -> list[Disclosure]:
    """All that may leave a party under these settings."""
    return [kind for kind in described(terms.declared) if kind.applies(terms)]
