"""When two spellings are the same label, column or party."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sized
from decimal import Decimal
from functools import lru_cache

SCHEDULER = "scheduler"
_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})", re.ASCII)
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")


def tidy(text: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def label_number(label: str) -> Decimal | None:
    return Decimal(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def label_key(label: object) -> str:
    """`1`, `1.0` and ` 1` share a key, as do `Flu` and `flu`."""
    text = tidy(label)
    number = label_number(text)
    if number is None:
        return text.casefold()
    return str(int(number)) if number == int(number) else format(number, "f").rstrip("0")


def label_spelling(label: object) -> str:
    """The label as it is shown: as written, except that `1.0` is `1`."""
    text = tidy(label)
    return label_key(text) if re.fullmatch(r"[+-]?\d+[.,]0*", text) else text


def code_key(label: object) -> str:
    """As `label_key`, except that `0117` is not `117`, and `1.10` is not `1.1`."""
    return label_spelling(label).casefold()


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Numbers in numeric order, then words in alphabetical order."""

    def rank(label: str) -> tuple[bool, Decimal, str, str]:
        number = label_number(label)
        return number is None, number or Decimal(0), label_key(label), label

    return sorted(labels, key=rank)


def lacks_many_classes(own: Sized, all_classes: Sized) -> bool:
    """Whether a party has at most two thirds of them. It then joins for the rest, which its own rows cannot show."""
    return 3 * len(own) <= 2 * len(all_classes)


@lru_cache(maxsize=1 << 15)  # room for every name of the widest table
def column_key(name: str) -> str:
    """Case, spaces and underscores do not tell columns apart."""
    return tidy(name.replace("_", " ")).casefold() or name.strip()


def check_party_name(name: str) -> str:
    """A party's name is also the name of its folder."""
    if not name.strip(". ") or len(name.encode()) > 100 or not name.isprintable() or set(name) & set("/\\"):
        raise ValueError(f"{name!r} cannot name a party: use 1 to 100 printable characters, without slashes")
    return name


def is_host_name(name: str) -> bool:
    return bool(_HOST_NAME.fullmatch(name.lower())) and ".." not in name and not name.replace(".", "").isdigit()


@lru_cache(maxsize=1024)  # each call on a server is checked against every member's
def certificate_name(name: str) -> str:
    """The DNS name that stands for `name` in a certificate."""
    return name.lower() if is_host_name(name) else "p-" + hashlib.sha256(name.encode()).hexdigest()[:32]


def encodable(text: str | bytes) -> str:
    """Text that can be stored and sent. Bytes and halves of characters that UTF-8 cannot hold are shown as escapes."""
    return (text if isinstance(text, bytes) else text.encode(errors="backslashreplace")).decode(
        errors="backslashreplace"
    )
