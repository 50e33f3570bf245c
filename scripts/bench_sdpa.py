"""Times the SDPA policy beside torch's own choices on a real GPU, each from a cold plan cache."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

CONTENDERS = ("policy", "flash only", "avoid recompile", "torch default")
LAYERS = 32


def tensor(tokens, heads, width, dtype):
    return torch.randn(1, tokens, heads, width, dtype=dtype, device="cuda").transpose(1, 2)


def timed(calls, **options):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for inputs in calls:
        attention(*inputs, **options)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def decode():
    """Milliseconds a step, for runs of 50 steps. Every step has a new key length."""
    query, times = tensor(1, 32, 128, torch.float16), []
    for first in range(512, 2512, 50):
        steps = [[query, *(tensor(n, 8, 128, torch.float16) for _ in "kv")] for n in range(first, first + 50)]
        times.append(timed(steps, enable_gqa=True) / 50)
        if sum(times) > 100:  # Five seconds are enough to show a plan being built at every step.
            break
    return times


def images(sizes):
    """Milliseconds for each image."""
    return [timed([[tensor(n, 16, 64, torch.bfloat16) for _ in "qkv"]] * LAYERS) for n in sizes]


def mixed(count):
    sides = random.Random(count)
    return images([sides.randint(24, 90) * sides.randint(24, 90) for _ in range(count)])


WORK = {
    "decode": (decode, statistics.median),
    "one size": (lambda: images([8192] * 60), lambda times: statistics.median(times[30:])),
    "60 mixed": (lambda: mixed(60), statistics.mean),
    "2000 mixed": (lambda: mixed(2000), statistics.mean),
}


def run_contender(name):
    # Loading the libraries is no part of any workload. None of them has this shape.
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(backend):
            timed([[tensor(96, 2, 32, torch.bfloat16)] * 3])
    if name == "flash only":
        torch.backends.cuda.enable_cudnn_sdp(False)
    if name == "policy":
        from sglang_guards import sdpa

        sdpa.install()
    results = {}
    for title, (work, _) in WORK.items():
        # Plans belong to a thread, so a new thread has none.
        with ThreadPoolExecutor(1) as thread:
            results[title] = thread.submit(torch.inference_mode()(work)).result()
    return results


def decode_overhead():
    """Microseconds that the policy adds to a decode call. Two processes differ by more than that."""
    from sglang_guards.sdpa import entry

    def with_policy():
        library = entry._register.__wrapped__()
        try:
            return statistics.median(decode())
        finally:
            library._destroy()

    def flash_only():
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return statistics.median(decode())

    with torch.inference_mode():
        pairs = [(with_policy() * 1e3, flash_only() * 1e3) for _ in range(21)]
    ours, flash = (statistics.median(each) for each in zip(*pairs, strict=True))
    low, middle, high = statistics.quantiles(a - b for a, b in pairs)
    added = f"added {middle:.1f} (quartiles {low:.1f}, {high:.1f})"
    print(f"decode in turns: policy {ours:.1f} us, flash {flash:.1f}, {added}")


def spawn(name):
    with tempfile.TemporaryDirectory() as cache:
        # The driver keeps compiled kernels on disk.
        env = {
            "CUDA_CACHE_PATH": cache,
            "TORCH_CUDNN_SDPA_AVOID_RECOMPILE": str(int(name == "avoid recompile")),
        }
        command = [sys.executable, "-W", "ignore", __file__, "--worker", name]
        return json.loads(subprocess.check_output(command, env=os.environ | env))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="keep every timing, for bench_sdpa_plot.py")
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    if options.worker:
        print(json.dumps(run_contender(options.worker)))
        return
    machine = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    )
    print(f"{machine}; ms a step or image\n{'':20}" + "".join(f"{title:>12}" for title in WORK))
    results = {}
    for name in options.only:
        results[name] = spawn(name)
        figures = (summary(results[name][title]) for title, (_, summary) in WORK.items())
        print(f"{name:20}" + "".join(f"{figure:12.4f}" for figure in figures), flush=True)
        if options.json:
            options.json.write_text(json.dumps({"machine": machine, "results": results}))
    decode_overhead()


if __name__ == "__main__":
    main()
