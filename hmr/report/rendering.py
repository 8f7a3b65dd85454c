"""The pages' templates. Each page is one file with no script, and users' text in it stays text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hmr.report import numbers


def _with_code(text: str) -> Markup:
    """Our own words, with settings in backticks."""
    pieces = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(pieces))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("hmr.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    formats = numbers.percent, numbers.decimal, numbers.level, numbers.span, numbers.signed, numbers.gain, numbers.size
    environment.filters |= {each.__name__: each for each in formats}
    environment.filters["count"] = "{:,}".format
    environment.filters["amount"] = numbers.amount
    environment.filters["stated"] = numbers.stated
    environment.filters["with_code"] = _with_code
    environment.globals["measure_names"] = numbers.NAMES
    return environment


def page(name: str, **values: object) -> str:
    return _environment().get_template(f"{name}.html.j2").render(values)
