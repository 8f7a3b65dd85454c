"""Arrays that are no pictures are never shrunk in silence, and pictures go on as they are."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
from scipy.ndimage import gaussian_filter

from hmr import InputError
from hmr_common.agreement.schemas import agree, agree_privately
from hmr_common.kinds.reading import open_dataset
from hmr_common.settings import PartySettings
from hmr_party.rows.declared_images import DeclaredImages
from tests.support.data import simulate


def waves(channels=3, length=500, rows=20, seed=0):
    """The classes differ in frequency, and each channel has a phase of its own."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    phase = np.where(y, 0.75, 1.1)[:, None, None] * np.arange(length) + rng.uniform(0, 6.3, (rows, channels, 1))
    return (np.sin(phase) + rng.normal(0, 0.3, phase.shape)).astype("float32"), y


def pictures(height, width):
    """Blobs under some noise."""
    rng = np.random.default_rng(0)
    blobs = gaussian_filter(rng.normal(size=(20, height, width)), (0, max(height / 20, 2), max(width / 20, 2)))
    return (128 + 40 * blobs / blobs.std() + rng.normal(0, 20, blobs.shape)).clip(0, 255).astype(np.uint8)


def settings_for(x, **settings):
    np.savez("p.npz", x=x, y=np.arange(len(x)) % 2)
    return PartySettings(name="p", data=Path("p.npz"), **settings)


def notes_on(x, **settings):
    images = open_dataset(settings_for(x, **settings), notes := [])
    images.rows(agree([images.profile("p")]))
    return notes


def in_unit_range(x):
    return (x - x.min()) / np.ptp(x)


SIGNALS = {
    "channels by time": waves()[0],
    "time by channels": waves()[0].swapaxes(1, 2),
    "one channel": waves(1)[0].swapaxes(1, 2),
    "short": waves(3, 30)[0],
    "8 bits": (255 * in_unit_range(waves()[0])).astype(np.uint8),
    "leads that move together": (1000 * waves(1, 1000)[0].repeat(12, axis=1)).astype(np.int16),
    "scaled": in_unit_range(waves(9, 128)[0]).swapaxes(1, 2),
    "many channels": waves(64, 256)[0][:, None],
    "with gaps": np.where(waves(20, 100)[0] > 1.5, np.nan, waves(20, 100)[0]),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_signals_stop_the_run(name):
    with pytest.raises(InputError, match="look like signals"):
        notes_on(SIGNALS[name])


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_the_remedy_in_the_message_learns_them(axes):
    parties = [(x.transpose(axes), y) for x, y in (waves(rows=60, seed=seed) for seed in range(3))]
    with pytest.raises(InputError) as error:
        simulate(parties)
    remedy = re.search(r"`(scipy.*?)`", str(error.value))[1]
    *tables, test = [(eval(remedy, {"scipy": scipy, "x": x}), y) for x, y in parties]
    assert simulate(tables, test=test, strategy="paper", budget=0).accuracy > 0.95


@pytest.mark.parametrize("size", [(4, 32), (8, 64), (96, 12), (16, 256), (28, 28), (64, 64)])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x / 255, lambda x: x.astype(np.uint16) * 16])
def test_pictures_bring_no_note_however_narrow(size, form):
    assert notes_on(form(pictures(*size))) == []


def test_standardised_pictures_are_told_from_channels_of_noise():
    assert notes_on((pictures(8, 64) - 128.0) / 45) == []
    with pytest.raises(InputError, match="look like signals"):
        notes_on(np.random.default_rng(0).normal(size=(20, 8, 64)))


def test_a_stated_size_settles_the_doubt():
    assert notes_on(pictures(3, 200), image_size=(4, 200)) == []


def test_shrinking_that_wipes_out_a_pattern_is_stated():
    grating = (127 + 100 * np.sin(1.5 * np.arange(128)) * np.ones((20, 128, 1))).astype(np.uint8)
    (note,) = notes_on(grating)
    assert "shrunk from about 128x128 pixels to 32x32" in note
    assert notes_on(grating, image_size=128) == []


def test_in_a_private_run_only_the_shape_stops_the_party():
    with pytest.raises(InputError, match="look like signals"):
        DeclaredImages(settings_for(waves()[0], pixel_range=(-2, 2)), [])
    images = DeclaredImages(settings_for(waves(64, 256)[0], pixel_range=(-2, 2)), notes := [])
    images.rows(agree_privately([images.profile]), Path())
    assert "wipes out" in notes[0]
