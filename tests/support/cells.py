"""Tables of one column, and what a party or a model reads from them."""

from pathlib import Path

from hmr_common.agreement.schemas import agree
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.settings import PartySettings, Reading


def column_file(cells, name="new", separator=";"):
    lines = (f'"{cell}"{separator}{"pq"[number % 2]}\n' for number, cell in enumerate(cells))
    (path := Path(f"{name}.csv")).write_text(f"x{separator}label\n" + "".join(lines))
    return path


def party(cells, name="a", separator=";", **settings):
    return open_dataset(
        PartySettings(name=name, data=column_file(cells, name, separator), label="label", **settings), []
    )


def agreed(*parties):
    return agree([each.profile(str(number)) for number, each in enumerate(parties)])


def values(rows):
    return next(iter(rows.inputs.values()))[:, 0].tolist()


def asked(data, schema, separator=";", **reading):
    data = column_file(data, separator=separator) if isinstance(data, list) else data
    batches = queries(data, schema, Reading(**reading), notes := [])
    return [value for batch in batches for value in values(batch.rows)], notes


def before_format_4(schema):
    """As a release of format 3 stored it."""
    columns = (column.but(typed=False, booleans=(), percent=False, date_limits=()) for column in schema.columns)
    return schema.but(columns=tuple(columns))


def before_format_3(schema):
    columns = tuple(column.but(notation=None, recode={}) for column in before_format_4(schema).columns)
    return schema.but(columns=columns, encoder=schema.encoder and schema.encoder.but(revision=None))
