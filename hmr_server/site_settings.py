"""The settings file that goes to a site with its invitation, for its operator to fill in."""

from hmr_common.protocol.run_settings import RunSettings

_GENERAL = """\
# The settings of party {name}. Keep this file at the site, and start the party with:
#   hmr party {name}.invite {name}.toml
# Add --check to test the settings, and to see what would leave the site. --statement FILE.html writes that down.
# To use a setting, remove the # before it and put in your own value. docs/reference.md lists them all.

# Your table, folder of images or .npz file. A path is taken from this file's folder.
data = "{name}.csv"

# For a database, put its URL in `data`, as in "postgresql://reader:${{DB_PASSWORD}}@db.example/records".
# ${{DB_PASSWORD}} is taken from the environment. Then give the query, and the column that names each row.
# query = "SELECT * FROM admissions WHERE discharged < '2025-01-01'"
# key = "admission_id"

# The column to predict. Without this, it is the one called label, class or target, or else the last.
# label = "diagnosis"

# Columns to leave out, such as names and record numbers.
# ignore = ["patient_id"]

# Codes that stand for a missing cell.
# missing = ["-999"]

# Your names for columns that the other sites call something else.
# rename = {{ wt = "weight" }}

# The kind of model to train here. Without this, HMR chooses one.
# model = "forest"

# The HTTP proxy to go through, if this site cannot reach the scheduler without one.
# proxy = "http://proxy.example:3128"
"""
_DECLARED = """
# This federation's run is private, so each column that it uses needs public bounds or categories.
# bounds = { weight = [30, 200] }
# categories = { smoker = ["yes", "no"] }
"""
_POLICY = """
# What may leave this site. Your own process enforces it, whatever the scheduler asks.
[policy]

# The most distinct rows that ever leave.
# max_rows = 20

# Only rows with yes in this column may leave.
# consent_column = "consent"

# No row of these classes leaves.
# never_classes = ["rare disease"]

# Each row waits until somebody approves it with `hmr review`.
# review = true

# The clients whose queries this party answers.
# clients = ["analyst"]
"""
_JOINT = """
# This federation's run trains a joint model from masked sums, which needs every party's consent.
# joint = true

# With only two parties, each learns the other's sums. Both must then accept that here.
# min_joint_parties = 2
"""
_PRIVATE = """
# Refuse any run that is not private.
# private = true
"""


def site_settings(name: str, run: RunSettings) -> str:
    """Only `data` is set, so the file consents to nothing on the site's behalf."""
    asked = {_JOINT: run.joint, _PRIVATE: run.private}
    policy = _POLICY + "".join(lines for lines, is_asked in asked.items() if is_asked)
    return _GENERAL.format(name=name) + (_DECLARED if run.private else "") + policy
