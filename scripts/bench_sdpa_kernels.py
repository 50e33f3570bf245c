"""Times one attention call on each kernel, and each way of sharing a cuDNN plan, on a real Hopper GPU."""

import statistics
import time

import torch
from sglang_guards.sdpa import kernels, shared_plan
from sglang_guards.sdpa.kernels import Inputs

LENGTHS = (2000, 5329, 8000)


def inputs(tokens, mask=None):
    tensors = (torch.randn(1, tokens, 16, 64, dtype=torch.bfloat16, device="cuda") for _ in "qkv")
    return Inputs(*(tensor.transpose(1, 2) for tensor in tensors), mask, 0.0, False, None, False)


def wall_time(function, x):
    torch.cuda.synchronize()
    start = time.perf_counter()
    function(x)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def gpu_time(function, x, calls=10):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10**7)  # Lets the CPU queue every call first.
    start.record()
    for _ in range(calls):
        function(x)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3 / calls


def padded(tokens):
    """To the next multiple of 128, the least that a bucket could add. The copies are not timed."""
    size = tokens + -tokens % 128
    mask = torch.zeros(1, 1, 1, size, dtype=torch.bfloat16, device="cuda")
    mask[..., tokens:] = -torch.inf
    return inputs(size, mask)


def masked(tokens):
    size = tokens + -tokens % 8
    return inputs(size, torch.randn(1, 1, size, size, dtype=torch.bfloat16, device="cuda"))


def variable_length(x):
    tokens, packed = x.query.shape[2], (tensor[0].transpose(0, 1) for tensor in x[:3])
    ends = torch.tensor([0, tokens], dtype=torch.int32, device="cuda")
    torch.ops.aten._cudnn_attention_forward(*packed, None, ends, ends, tokens, tokens, False)


def steady(timer, function, make):
    def measure(tokens):
        x = make(tokens)
        function(x)
        return statistics.median(timer(function, x) for _ in range(5))

    return measure


ROWS = {
    "flash": steady(gpu_time, kernels.flash, inputs),
    "cuDNN, own plan": steady(gpu_time, kernels.cudnn, inputs),
    "cuDNN, shared plan": steady(gpu_time, shared_plan.run, inputs),
    "cuDNN, padded with a mask": steady(gpu_time, kernels.cudnn, padded),
    "torch's variable-length cuDNN (wall)": steady(wall_time, variable_length, inputs),
    "cuDNN, first call of a shape (wall)": lambda tokens: wall_time(kernels.cudnn, inputs(tokens + 1)),
    "full mask: cuDNN": steady(gpu_time, kernels.cudnn, masked),
    "full mask: efficient": steady(gpu_time, kernels.efficient, masked),
    "full mask: math": steady(gpu_time, kernels.math, masked),
}


def main():
    print(f"{torch.cuda.get_device_name()}; microseconds a call")
    print(f"{'tokens':38}" + "".join(f"{tokens:8}" for tokens in LENGTHS))
    for title, measure in ROWS.items():
        print(f"{title:38}" + "".join(f"{measure(tokens):8.0f}" for tokens in LENGTHS), flush=True)


if __name__ == "__main__":
    main()
