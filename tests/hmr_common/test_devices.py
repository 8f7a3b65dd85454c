import pytest
import torch

from hmr_common import devices
from hmr_common.errors import InputError


@pytest.fixture
def claimed_gpu(monkeypatch):
    """torch says that there is one."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._best.cache_clear()
    yield
    devices._best.cache_clear()


def test_auto_takes_a_gpu_that_works(claimed_gpu, monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert devices.choose_device("auto") == "cuda"


def test_auto_falls_back_from_a_gpu_that_does_not_work_and_a_named_one_is_refused(claimed_gpu, monkeypatch):
    def fail(size, device):
        raise RuntimeError("CUDA error: no kernel image is available\nand advice")

    warned = []
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(devices.logs, "warning", lambda _, **fields: warned.append(fields))
    assert [devices.choose_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert warned == [{"device": "cuda", "reason": "CUDA error: no kernel image is available"}]
    with pytest.raises(InputError, match="cannot run on 'cuda'"):
        devices.choose_device("cuda")
