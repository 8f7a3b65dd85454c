"""A run on one machine, put together from flags, keyword arguments or a settings file."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmr_common import limits
from hmr_common.data.readers.compression import bare_name
from hmr_common.errors import InputError, listing
from hmr_common.locations import located
from hmr_common.names import SCHEDULER
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings, Reading, anchored, read_toml, stricter_policy
from hmr_party.methods import declared_by

Fields = Mapping[str, Any]
_LOCAL_DEADLINE = 86_400.0  # here a party that dies is noticed at once, and one that is slow is worth waiting for


@dataclass(frozen=True)
class Job:
    parties: Sequence[PartySettings]
    settings: RunSettings
    test: Any  # a path, a database, rows with labels, or None
    test_reading: Reading
    out: Path | None

    def terms(self, schema: Schema) -> list[Terms]:
        """For each party, what decides what may leave it."""
        return [Terms(self.settings, party, schema.image is None, declared_by(self.settings)) for party in self.parties]


def merge(general: Fields, own: Fields) -> dict[str, Any]:
    """A party's own settings win, except that lists of what stays out add up, and the stricter limit holds."""
    return {**general, **own} | {key: _merged(key, general[key], own[key]) for key in set(general) & set(own)}


def _merged(key: str, general: Any, own: Any) -> Any:
    if key == "missing":
        tables = [side if isinstance(side, dict) else {"*": side} for side in (general, own)]
        return tables[0] | tables[1]
    if isinstance(general, dict) and isinstance(own, dict):
        return stricter_policy(general, own) if key == "policy" else merge(general, own)
    if key == "publish_every" and isinstance(general, int) and isinstance(own, int):
        return max(general, own)
    if key in ("ignore", "lacks"):
        return [item for side in (general, own) for item in (side if isinstance(side, list | tuple) else [side])]
    return own


def _names(parties: Sequence[Fields]) -> list[str]:
    """A party is named after its file or database, or after folder and file where that alone tells two apart."""
    places = [located(str(party.get("data", ""))) for party in parties]
    paths = [place.absolute() if isinstance(place, Path) else place.as_path for place in places]
    stems = [path.resolve().name if path.is_absolute() and path.is_dir() else bare_name(path) for path in paths]
    repeated = Counter(stem.casefold() for stem in stems)
    longer = [
        f"{path.parent.name}-{stem}" if repeated[stem.casefold()] > 1 else stem
        for path, stem in zip(paths, stems, strict=True)
    ]
    names = [str(party.get("name", name)) for party, name in zip(parties, longer, strict=True)]
    if twice := [name for name, count in Counter(map(str.casefold, [*names, SCHEDULER])).items() if count > 1]:
        raise InputError(f"more than one member would be called {listing(twice)}; rename a file, or set `name`")
    return names


def make_job(parties: Sequence[Fields], general: Fields, source: object = "settings") -> Job:
    """`general` holds the run's settings, and whatever speaks for every party."""
    if not 1 <= len(parties) <= limits.PARTIES:
        raise InputError(f"a run takes 1 to {limits.PARTIES} parties, not {len(parties)}")
    general = dict(general)
    test, out, models = general.pop("test", None), general.pop("out", None), general.pop("model", None)
    run = {key: general.pop(key) for key in list(general) if key in RunSettings.model_fields}
    reviewed = any(merge(general, party).get("policy", {}).get("review") for party in parties)
    defaults = {"holdout": 0.0} if test is not None else {}
    settings = RunSettings.parse(defaults | ({} if reviewed else {"deadline": _LOCAL_DEADLINE}) | run, source)
    models = models if isinstance(models, list | tuple) else [models]
    if len(models) not in (1, len(parties)):
        raise InputError(f"--model names {len(models)} models for {len(parties)} parties; give one, or one each")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if settings.private:
        general = merge({"policy": {"private": True}}, general)
    consent = {"joint": settings.joint}
    general = merge({"threads": max(1, cores // len(parties)), "policy": consent}, general)
    described = [
        PartySettings.parse(
            merge(general | {"model": models[number % len(models)]}, party) | {"name": name},
            f"{source}, party {name!r}",
        )
        for number, (party, name) in enumerate(zip(parties, _names(parties), strict=True))
    ]
    for party in described:
        try:
            settings.check_joint(party.policy, len(described))
        except InputError as error:
            raise InputError(f"party {party.name!r}: {error}") from None
    reading = Reading.parse({key: value for key, value in general.items() if key in Reading.model_fields}, source)
    return Job(described, settings, located(test) if isinstance(test, str) else test, reading, out and Path(out))


def job_from_file(path: Path, overrides: Fields) -> Job:
    general = anchored(read_toml(path), path.parent)
    parties = general.pop("party", None)
    if not isinstance(parties, list) or not all(isinstance(party, dict) for party in parties):
        raise InputError(f"{path} must have a [[party]] table for each party, with its `data`")
    if any("address" in party for party in parties):
        raise InputError(f"{path} describes separate hosts; start it with `hmr scheduler`")
    return make_job([anchored(party, path.parent) for party in parties], merge(general, overrides), path)
