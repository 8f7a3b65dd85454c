"""Every constant of `tuned`, with its reason. A party's `tuning` setting overrides them, for ablations."""

from pydantic import Field

from hmr_common.records import Record


class Tuning(Record):
    # The sketch. Finer levels let the trees tell exact, repeated values apart; each still needs its minimum of rows.
    levels: int = Field(default=128, ge=1, le=512)
    # Cells of a column that has gaps anywhere are blanked this often, in own and made-up rows alike, so that a gap
    # says nothing about whose row it is.
    blanking: float = Field(default=0.15, ge=0, le=1)

    # The trees find sharp edges and exact values, which a small network blurs. They stop early once rounds no
    # longer help, and 0 rounds leaves them out.
    tree_rounds: int = Field(default=160, ge=0)
    tree_rate: float = Field(default=0.2, gt=0)
    tree_leaf: int = Field(default=20, ge=1)  # rows; smaller leaves give single rows away
    tree_penalty: float = Field(default=3.0, ge=0)  # damps what only a few rows ask for, which would give them away
    rows_a_leaf: int = Field(default=25, ge=1)  # own rows for each leaf of a tree, which has 8 to 31
    tree_refit: bool = True  # again with the check rows, which doubles their cost and matters where values repeat
    tree_made_up: int = Field(default=6, ge=1)  # made-up rows for each own row; the space outside is the larger

    # The network finds smooth shapes in many columns, and gives a second opinion on the own classes.
    units: int = Field(default=96, ge=1, le=256)
    steps: int = Field(default=600, ge=1)  # for a party with `full_rows` or more; a smaller one needs fewer
    full_rows: int = Field(default=1000, ge=1)
    batch: int = Field(default=128, ge=1)  # own rows, and as many made-up ones
    rate: float = Field(default=0.01, gt=0)
    decay: float = Field(default=10.0, ge=0)  # divided by the rows, as a prior counts for less against more of them
    jitter: float = Field(default=0.25, ge=0)  # on own rows, in standard deviations; it hides single rows
    # Up to this many rows leave most of their region empty, so each stands for a cloud that is shaped as a class is.
    few_rows: int = Field(default=250, ge=0)
    cloud: float = Field(default=0.0, ge=0)  # its variance, as a share of a class's
    # Components are many, and their made-up rows are rough, so a network on them must be held back more.
    component_decay: float = Field(default=1.0, ge=0)
    component_rate: float = Field(default=0.004, gt=0)
    # Whether its logits are averaged with a linear model's. That cannot learn the quirks of made-up rows.
    with_linear: bool = False

    # Embeddings. A gate reads this many of their main axes; more would cost bytes in every version.
    axes: int = Field(default=256, ge=1, le=256)
    between_classes: float = Field(default=0.9, gt=0, le=1)  # of the variance along the axes that part a peer's classes
    # Times the scatter about a class's mean. Without it, a gate on so many axes learns a few hundred rows by heart.
    vector_jitter: float = Field(default=1.5, ge=0)

    # Made-up rows. Those near the own rows make the gate's edge tight, and the peers' show it where others live.
    made_up_uses: int = Field(default=4, ge=1)  # how often each is trained on; more would be learned by heart
    near_share: float = Field(default=2 / 3, ge=0, le=1)
    moved_share: float = Field(default=1 / 3, ge=0, le=1)  # of the near rows, those that are moved towards a peer
    # A network knows a few images by heart. Distorted copies of them behave more as new images will.
    copies: int = Field(default=7, ge=0)

    # The mixing weights start here, and are pulled back with this strength, which matters only on few rows.
    first_weights: tuple[float, float, float, float, float] = (0.8, 0.5, 0.3, 0.7, 0.3)
    pull: float = Field(default=4.0, gt=0)
    # They are also pulled towards the plain mean of the bases. A gate that says little about the label still narrows
    # the weight to a few parties, whose mean is less steady, and small sites have too few check rows to show that.
    plain_pull: float = Field(default=12.0, ge=0)
    bias_pull: float = Field(default=1.0, gt=0)  # towards 0, on the bias of each party with few rows
    fit_weights: bool = True

    # Examples. A short, slow fit mends the gate near their surrogates and leaves the rest as it was.
    example_steps: int = Field(default=80, ge=1)
    example_rate: float = Field(default=0.25, gt=0)  # as a share of the first fit's
    example_rows: int = Field(default=32, ge=1)  # variations of them in each batch
    example_jitter: float = Field(default=0.5, ge=0)  # times the scatter of own rows about their class's mean
    example_blend: float = Field(default=0.0, ge=0, le=1)  # how far one may be moved towards another of its class
    example_stride: float = Field(default=1.0, gt=0, le=1)  # the weights go this share of the way to the new fit
    # A row is sent only if its receiver is wrong, and its owner right, on this share of its nearest rows.
    # A lone error is noise or a wrong label, and teaches nothing.
    neighbours: int = Field(default=10, ge=1)
    systematic: float = Field(default=0.2, ge=0, le=1)

    # The joint model's network. All the parties must have the same. Its refit takes a third as many rounds again, and
    # the linear model at most that.
    joint_rounds: int = Field(default=300, ge=1, le=3000)
    joint_units: int = Field(default=128, ge=1, le=256)
    # With this many weights a share passes the relay without a pause, and a party sends under 150 MB.
    joint_weights: int = Field(default=62_000, ge=1, le=1_000_000)
    joint_batch: int = Field(default=2048, ge=1)  # rows, over all the parties. More cost time, and no bytes
    joint_rate: float = Field(default=0.03, gt=0)
    joint_decay: float = Field(default=0.2, ge=0)
    joint_dropout: float = Field(default=0.05, ge=0, lt=1)


# Images and texts tell parties apart well, so their gates need not first prove that they are of use.
_GATES_MATTER = {"plain_pull": 0.0}
# On embeddings the made-up rows are lifelike, so the network need not be held back as much as on components.
ON_VECTORS = _GATES_MATTER | {"component_decay": 0.3, "component_rate": 0.02}
# Violations among images lie at the very border, so a gate that fits them is pushed too far. Rows between two of them
# are more typical of their class, and a fraction of a bold fit keeps what the gate knew.
ON_IMAGES = _GATES_MATTER | {
    "with_linear": True,
    "example_rate": 1,
    "example_jitter": 0.7,
    "example_blend": 1,
    "example_stride": 0.3,
    # The joint model reads some 3,000 features, so its batches are large, and fewer rounds do.
    "joint_rounds": 150,
    "joint_weights": 230_000,
    "joint_rate": 0.015,
    "joint_dropout": 0.25,
    "joint_decay": 5,
}
# A sharp gate shows which rows it was trained on about as much as a model of trees does. A party that chose a smoother
# model, which gives less away, gets a blurred gate.
BLURRED = {
    "jitter": 0.45,
    "tree_rounds": 25,
    "tree_refit": False,
    "rows_a_leaf": 500,
    "decay": 600,
    "near_share": 0.08,
    "moved_share": 0.5,
}
# A base that came trained cannot be changed for a better one, so its gate has more to do, and is blurred less.
HALF_BLURRED = BLURRED | {"tree_rounds": 60, "rows_a_leaf": 100, "decay": 100, "jitter": 0.35}
# A gate on few rows must be wide, so no made-up rows lie near its own.
ON_FEW_ROWS = {
    "cloud": 0.3,
    "jitter": 0,
    "near_share": 0,
    "steps": 400,
    "full_rows": 1,
    "decay": 10,
    "tree_refit": True,
    "with_linear": True,
}
# A trained base knows its rows by heart, so they make the gates look needless, and cannot show what it is worth. Where
# it has learned from far more rows than its gate, the weights start here and are held more firmly.
WITH_A_SAMPLE = {"first_weights": (1.4, 0.1, 0.45, 0.5, 0.35), "pull": 30.0, "plain_pull": 0.0}
# Where the labels are noisy, a gate has little to add, and a small one is enough.
ON_NOISE = BLURRED | {"units": 32, "steps": 200}
