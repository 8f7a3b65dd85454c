"""From the parties' profiles to the schema that fits them all."""

from collections import Counter
from collections.abc import Sequence

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.kinds.catalogue import kind_in
from hmr_common.names import code_key, label_key, label_spelling, sorted_labels
from hmr_common.schema import Profile, Schema, labels_are_codes


def agree(profiles: Sequence[Profile], summaries: bool = False) -> Schema:
    """Each party works the schema out for itself, from the same profiles."""
    if summaries and (refusing := [p.party for p in profiles if not p.allows_summaries]):
        raise InputError(f"summaries need every party's consent, and the policy of {listing(refusing)} withholds it")
    kind, *others = sorted({kind_in(profile) for profile in profiles}, key=lambda kind: kind.plural)
    if others:
        holders = [profile.party for profile in profiles if kind_in(profile) is kind]
        raise InputError(f"{listing(holders)} hold {kind.plural} while the other parties hold {others[0].plural}")
    private = summaries and any(p.private_summaries for p in profiles)
    claims = Counter(key for key, _ in {(k, label_key(v)) for p in profiles for k, v in p.aliases.items()})
    coded = labels_are_codes(profiles)
    return Schema(
        **kind.agree(profiles, private),
        classes=_agree_classes(profiles, coded),
        label=profiles[0].label,
        layout=profiles[0].layout,
        aliases={k: v for p in profiles for k, v in sorted(p.aliases.items()) if claims[k] == 1},
        private_summaries=private,
        text_labels=coded or all(p.text_labels for p in profiles),
        coded_labels=coded,
    )


def _agree_classes(profiles: Sequence[Profile], coded: bool) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for profile in profiles:
        for label in profile.classes:
            spellings.setdefault(code_key(label) if coded else label_key(label), label_spelling(label))
    if len(spellings) < 2:
        raise InputError(f"the parties have only the class {listing(spellings.values())}; is the label column right?")
    if len(spellings) > limits.CLASSES:
        raise InputError(f"the parties have {len(spellings)} classes, and the limit is {limits.CLASSES}")
    return tuple(sorted_labels(spellings.values()))
