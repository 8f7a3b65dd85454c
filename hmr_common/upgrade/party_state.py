"""A party's database. The values that it keeps by name are rewritten, and its log is not."""

from hmr_common.formats import Fields
from hmr_common.storage.database import Database
from hmr_common.upgrade.settings import without_summaries
from hmr_common.upgrade.shared import current_tally

_FREE_TO_CHANGE = ("constant", "log_size", "log_spread", "scarce", "vouched", "offset", "rare_share", "common")
# A run from before a setting existed ran with its default. Unless that is recorded, a change would go unnoticed.
_ADDED_SETTINGS: Fields = {"group": None, "recode": {}, "weights": None, "expects": None, "trained_on": None}
_ADDED_SETTINGS |= {"publish": "model", "time": None}


def _fixed(fixed: Fields) -> Fields:
    settings = _ADDED_SETTINGS | without_summaries(fixed["settings"])
    profile = fixed["profile"]
    for column in profile.get("columns", ()):
        for key in (*_FREE_TO_CHANGE, "notation", "date_limits"):
            column.pop(key, None)
    return fixed | {"settings": settings, "profile": profile}


def _board(board: Fields) -> Fields:
    board.pop("revision", None)
    return board | {"settings": without_summaries(board["settings"])}


def database(state: Database, found: int) -> None:
    converters = {"fixed": _fixed, "last board": _board, "tally": current_tally}
    for (key,) in state.query("SELECT key FROM kept"):
        convert = converters.get(key.rpartition("/")[2])
        if convert and (value := state.get(key)):
            state.put(key, convert(value))
