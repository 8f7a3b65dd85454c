"""Revisions of the protocol, which say whether members with different releases can work together.

Nothing is ever compared with `REVISION` itself. Each feature, task and strategy names the revision that it needs, so a
new revision shuts a member out of only what is new.
"""

# What this release speaks. It rises when members must do something new for each other. The first release states none,
# which reads as 0.
REVISION = 3

# The first revision that has each feature.
PRIVATE_RUNS = 1
UPDATES = 1
RELAY = 1
HEARTBEATS = 1
EARNED_EXAMPLES = 2  # the appraisal, whole batches, and models with offsets or a proposed base
JOINT_RUNS = 2
HELD_BACK_TOTALS = 3  # and typed durations, jitter, and the private rounds that find their own scaling

UNSTATED_RELEASE = "1.0.0"  # what every release called itself before members stated theirs
