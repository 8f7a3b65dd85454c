"""The only code that knows the formats of earlier releases. It turns what they stored into today's as it is read.

    format   release
    1        1.0.0, the first
    2        1.0.0, the second
    3        1.1.0
    4, 5     1.2.0

A kind of document keeps its number for as long as it does not change. Other folders reach this one through
`hmr_common.formats.upgrader`, and only when they meet something old.

    settings.py      settings files, and the settings that runs and their orders have stored
    models.py        schemas, manifests and the parts that they name; heads.py and spreads.py serve it
    shared.py        shared.json
    ledger.py        the scheduler's database
    party_state.py   a party's database
    pickles.py       checkpoints, and pickled models

Some things cannot be converted, and are fields whose default is the earlier behaviour. A `Column` with no `notation`
is from format 1 or 2, and one that is not `typed` from up to format 3. `Fixed.by_content` is false for a run of
format 1, and `Fixed.knows_placeholders` for one of up to format 3. A party's log is never rewritten, so it may hold
heads and summaries, and one of format 1 names only rows, models and summaries.
"""
