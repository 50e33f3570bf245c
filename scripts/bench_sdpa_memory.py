"""The most memory that an attention call takes on a real GPU, on stock torch and under the SDPA policy."""

import os

import torch
from bench_sdpa_work import tensor
from sglang_guards import sdpa
from sglang_guards.sdpa import router

GROUPED = {"heads": 32, "kv_heads": 8, "width": 128}
BOOL, BF16 = torch.bool, torch.bfloat16
CALLS = {
    "577 patches": {"queries": 577},
    "577 patches, heads 128 wide": {"queries": 577, "width": 128},
    "16,500 patches": {"queries": 16500},
    "16,500 patches, head-major": {"queries": 16500, "head_major": True},
    "16,500 patches, additive mask": {"queries": 16500, "mask": BF16},
    "16,500 patches, boolean mask": {"queries": 16500, "mask": BOOL},
    "4,099 patches, additive mask": {"queries": 4099, "mask": BF16},
    "4,099 patches, boolean mask": {"queries": 4099, "mask": BOOL},
    "4,099 patches, FP32 mask": {"queries": 4099, "mask": torch.float32},
    "4 x 2,501 patches, expanded mask": {"batch": 4, "queries": 2501, "mask": BF16, "expanded": True},
    "64 x 577 patches, mask, head-major": {"batch": 64, "queries": 577, "mask": BF16, "head_major": True},
    "8 x 1,030 patches, mask, heads 256 wide": {"batch": 8, "queries": 1030, "width": 256, "mask": BOOL},
    "grouped decode, 65,537 keys": {"queries": 1, "keys": 65537, **GROUPED},
    "grouped decode, 65,537 keys, mask": {"queries": 1, "keys": 65537, "mask": BOOL, **GROUPED},
    "64 grouped queries, 32,769 keys, mask": {"queries": 64, "keys": 32769, "mask": BOOL, **GROUPED},
    "2,048 causal queries, 4,099 keys": {"queries": 2048, "keys": 4099, "is_causal": True, **GROUPED},
    "1,030 patches, negative scale": {"queries": 1030, "scale": -0.1},
}


def inputs(queries, keys=None, batch=1, heads=16, kv_heads=None, width=64, **more):
    keys, kv_heads = keys or queries, kv_heads or heads
    tensors = [tensor(batch, *sizes, width) for sizes in ((queries, heads), *[(keys, kv_heads)] * 2)]
    if more.pop("head_major", False):
        tensors = [each.contiguous() for each in tensors]
    if dtype := more.pop("mask", None):
        mask = torch.ones(queries, keys, dtype=dtype, device="cuda")
        tensors.append(mask.expand(batch, heads, -1, -1) if more.pop("expanded", False) else mask)
    return tensors, more | {"enable_gqa": True}


def mebibytes(attention, tensors, options):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    attention(*tensors, **options)
    return (torch.cuda.max_memory_allocated() - before) / 2**20


@torch.no_grad()
def main():
    torch.mm(*[torch.ones(8, 8, device="cuda")] * 2)  # cuBLAS takes its workspace once for the process.
    print(f"{torch.cuda.get_device_name() + ', MiB':42}{'stock':>10}{'auto':>10}{'no-cudnn':>10}")
    for title, sizes in CALLS.items():
        call = inputs(**sizes)
        row = [mebibytes(torch.nn.functional.scaled_dot_product_attention, *call)]
        for os.environ["SGLANG_GUARDS_SDPA"] in ("auto", "no-cudnn"):
            router.forget()
            row.append(mebibytes(sdpa.scaled_dot_product_attention, *call))
        print(f"{title:42}" + "".join(f"{figure:10.1f}" for figure in row))


if __name__ == "__main__":
    main()
