"""Why the joint rounds made no model, in words."""

from hmr_common.protocol.messages import JointEnd

WITHOUT_A_MODEL: dict[JointEnd, str] = {
    "no_help": "the check rows say that it does not help",
    "too_few": (
        "too few parties or rows would stand behind a total. A party needs about 50 training rows that may leave, in "
        "classes of at least `min_summary_rows`, and the policies' `min_joint_parties` and `min_joint_rows` must be met"
    ),
    "differ": "a party lacked another's model or sketch, has another `tuning`, or came back with no usable rows",
    "unfit": "the parties have no feature in common",
    "sampled": (
        "a party gave only a sample of the rows that its model was trained on, so a joint model would learn the wrong "
        "share of its cases"
    ),
}
