"""The pages' templates. Each page is one file with no script, and users' text in it stays text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hmr.report import numbers


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("hmr.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = numbers.percent, numbers.decimal, numbers.level, numbers.span, numbers.signed, numbers.gain, numbers.size
    environment.filters |= {each.__name__: each for each in formats} | {"count": "{:,}".format}
    environment.globals["measure_names"] = numbers.NAMES
    return environment


def page(name: str, **values: Any) -> str:
    return _environment().get_template(f"{name}.html.j2").render(values)
