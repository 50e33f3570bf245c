"""Run by test_routing.py in a process of its own, in which the router has not been loaded."""

import importlib
import os

import pytest
import torch
from sglang_guards import sim
from torch.nn.functional import scaled_dot_product_attention as attention

GPU = os.environ["SIMULATED_GPU"]
# A cuDNN with SM 10.7's fault, which that of torch 2.15 no longer has.
importlib.import_module("sglang_guards.sim.tensors.sdpa").cudnn_version = lambda: 92000
sim.install(GPU)


def mismatch():
    raise RuntimeError("cuDNN version incompatibility")


def ran(function):
    with sim.recording() as launches:
        function(*[torch.empty(1, 2, 64, 64, dtype=torch.float16, device="cuda")] * 3)
    return launches[0].name


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (lambda patch: patch.delattr(torch._C, "_len_torch_dispatch_stack"), "_len_torch_dispatch_stack"),
        (lambda patch: patch.setitem(vars(torch.backends.cudnn), "version", mismatch), "incompatibility"),
        (lambda patch: patch.setattr(torch, "__version__", "3.0.0"), "not been tested with torch 3.0.0"),
    ],
    ids=["a private name has moved", "cuDNN does not fit", "an unknown torch"],
)
def test_the_model_loads_and_a_broken_cudnn_is_still_avoided(monkeypatch, caplog, damage, told):
    sdpa = importlib.import_module("sglang_guards.sdpa")
    entry = importlib.import_module("sglang_guards.sdpa.entry")
    for cached in (entry.load_router, entry._register, entry.machine.device):
        cached.cache_clear()
    torch.backends.cuda.enable_cudnn_sdp(True)
    expected = "torch.flash_attention" if GPU == "sm107" else "torch.cudnn_attention"
    with monkeypatch.context() as patch:
        damage(patch)
        entry.load_router()
        entry.machine.devices()
    assert ran(sdpa.scaled_dot_product_attention) == expected
    assert torch.backends.cuda.cudnn_sdp_enabled()
    sdpa.install()
    sdpa.install()
    assert ran(attention) == expected
    (warning,) = caplog.records
    assert told in warning.message
