"""Settings that name class summaries, which runs could ask for up to format 4."""

import re
import warnings

from hmr_common.formats import Fields

# In a party's settings as JSON, the fields of its policy before which `summaries` stood.
_AFTER_SUMMARIES = re.compile(r'("min_summary_rows":\d+,)?"joint":(true|false)')


def without_summaries(settings: Fields) -> Fields:
    """Drop them from a run's or a party's settings."""
    kept = {key: value for key, value in settings.items() if key != "summaries"}
    for table, key in (("policy", "summaries"), ("tuning", "summary_share")):
        if isinstance(kept.get(table), dict):
            kept[table] = {name: value for name, value in kept[table].items() if name != key}
    return kept


def file(fields: Fields, found: int) -> Fields:
    """A settings file of format 1."""
    if fields.get("summaries"):
        warnings.warn(
            "the settings ask for `summaries`, which no run makes any more. Remove that line; `joint = true` is more "
            "accurate, and sends no row either",
            stacklevel=1,
        )
    fields = without_summaries(fields)
    if isinstance(parties := fields.get("party"), list):
        fields["party"] = [without_summaries(party) if isinstance(party, dict) else party for party in parties]
    return fields


def orders(settings: Fields, arguments: str) -> list[tuple[Fields, str]]:
    """Give an order's settings and arguments as format 4 had them, without summaries and with them.

    A ledger holds only their digest. If that were not recognised, a restart would spend epsilon or a budget again.
    """
    return [
        (settings, _AFTER_SUMMARIES.sub(r'"summaries":false,\g<0>', arguments)),
        (settings | {"summaries": True}, _AFTER_SUMMARIES.sub(r'"summaries":true,\g<0>', arguments)),
    ]
