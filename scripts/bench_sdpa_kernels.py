"""Times each kernel that the SDPA policy chooses from, on a real GPU. Its thresholds come from this."""

import time

import torch
from bench_sdpa_work import tensor
from sglang_guards.sdpa import backends, flash3, kernels, pieces

CALLS = 32


def call(batch, queries, heads=16, width=64, keys=None, kv_heads=None, mask=None, causal=False):
    keys, kv_heads = keys or queries, kv_heads or heads
    cache = [tensor(batch, keys, kv_heads, width) for _ in "kv"]
    mask = mask and torch.ones(queries, keys, dtype=mask, device="cuda")
    return kernels.Inputs(tensor(batch, queries, heads, width), *cache, mask, 0.0, causal, None, True)


GROUPED = {"heads": 32, "kv_heads": 8, "width": 128}
SIZES = [
    *({"batch": 1, "queries": patches} for patches in (577, 1030, 1500, 2000, 2500, 3000, 4099, 8100, 16500)),
    *({"batch": 1, "queries": patches, "width": 72} for patches in (1500, 2500, 4099)),
    *({"batch": batch, "queries": 1500, "heads": 20} for batch in (1, 2, 4, 16)),
    *({"batch": 2**17 // tokens, "queries": tokens} for tokens in (16, 64, 128, 197, 257, 400, 577)),
    *({"batch": 1, "queries": tokens, "causal": True, **GROUPED} for tokens in (512, 1030, 1500, 2500, 8100)),
    *({"batch": 1, "queries": tokens, "keys": 100_000, **GROUPED} for tokens in (16, 64, 128, 256, 512)),
    *({"batch": 1, "queries": 32768, "keys": keys} for keys in (77, 256, 512)),
    *({"batch": 1, "queries": 4099, "width": width} for width in (32, 256)),
    *(
        {"batch": 1, "queries": patches, "mask": mask}
        for mask in (torch.bool, torch.bfloat16)
        for patches in (577, 1500, 2500, 4099, 4096, 6001, 8100)
    ),
    *(
        {"batch": 1, "queries": tokens, "keys": keys, "mask": torch.bool, **GROUPED}
        for tokens in (1, 8, 512)
        for keys in (1030, 8100, 32768)
    ),
]


def microseconds(kernel, x, calls=CALLS):
    """For a call: until the GPU has ended it, and until the CPU has launched it."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        kernel(x)
    launched = time.perf_counter()
    torch.cuda.synchronize()
    return [(end - start) / calls * 1e6 for end in (time.perf_counter(), launched)]


def standing_in(x):
    kernel = backends.stand_in(x, x.params())
    return lambda x: pieces.run(kernel, x, pieces.cut(kernel, x).piece)


@torch.no_grad()
def main():
    backends.settle_priority(0)
    print(f"{torch.cuda.get_device_name()}: microseconds a call, and in brackets to launch it")
    print(f"{'work, 1e9':>10}{'plan':>10}{'stand-in':>16}{'cuDNN':>16}{'FA3':>16}")
    for sizes in SIZES:
        x = call(**sizes)
        contenders = [standing_in(x), kernels.torchs_choice]
        contenders += [flash3.attend] if x.mask is None and flash3.serves(x) else []
        plan = microseconds(kernels.torchs_choice, x, calls=1)[1]
        times = [min(microseconds(kernel, x) for _ in range(3)) for kernel in contenders]
        cells = "".join(f"{whole:9.0f} ({launch:4.0f})" for whole, launch in times)
        print(f"{x.shape.work / 1e9:10.1f}{plan:10.0f}{cells:48}  {' '.join(map(str, sizes.values()))}")


if __name__ == "__main__":
    main()
