"""Results as typed records, for tests that call the report's own functions."""

from dataclasses import MISSING, fields

from hmr.predict.json_form import from_dict
from hmr.report.records import RunResult


def typed(summary):
    return from_dict(RunResult, summary)


def partly(kind, **given):
    """A record in which only those fields matter. The other required ones are None."""
    required = [field.name for field in fields(kind) if field.default is MISSING]
    return kind(**dict.fromkeys(required) | given)
