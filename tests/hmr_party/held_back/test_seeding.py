"""All the noise in shared figures comes from one secret. The other tests fix that secret, and rely on this."""

from hmr_party.held_back import at_home
from tests.support.clinic import clinics
from tests.support.data import simulate


def test_the_same_secret_gives_the_same_shared_figures_and_another_gives_others(monkeypatch):
    lent, to_lend = [], at_home._to_lend
    monkeypatch.setattr(at_home, "_to_lend", lambda *given: lent.append(to_lend(*given)) or lent[-1])

    def figures(secret, out):
        lent.clear()
        monkeypatch.setattr("hmr_party.held_back.totalling.secret_of", lambda store: secret)
        means = simulate(clinics(), model=None, budget=0, out=out).summary["mean_gain"]
        return sorted(gain.value for gains in lent for gain in gains), means

    first = figures("one", "first")
    assert figures("one", "again") == first
    assert all(other != own for other, own in zip(figures("two", "other"), first, strict=True))
