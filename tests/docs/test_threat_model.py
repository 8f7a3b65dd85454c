from hmr_common.protocol.disclosures.catalogue import DISCLOSURES
from hmr_party.methods import joint, paper, private
from tests.support.data import ROOT

STRATEGIES = {"paper": paper.DISCLOSES, "tuned": joint.DISCLOSES}


def conditions(kind):
    """When it may leave: in which runs, and under which settings."""
    strategies = [f"`{name}`" for name, declared in STRATEGIES.items() if kind.key in declared]
    if len(strategies) == len(STRATEGIES):
        runs = "any run" if kind.key in private.DISCLOSES else "an ordinary run"
    else:
        runs = " or ".join([*strategies, *(["a private run"] if kind.key in private.DISCLOSES else [])])
    return f"{runs}, with {kind.when}" if kind.when else runs


def test_the_threat_model_has_the_same_list():
    table = "".join(f"| {kind.name} | {kind.what} | {kind.to} | {conditions(kind)} |\n" for kind in DISCLOSURES)
    assert f"|---|\n{table}\n" in (ROOT / "docs/threat-model.md").read_text()
