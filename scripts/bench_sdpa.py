"""Times the SDPA policy beside torch's fixed choices on a real GPU. Every cell is a cold process."""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch._dynamo  # `install` needs it, and every cell would spend seconds on the import.
from bench_sdpa_work import FIRST_SIX, WORK, decode, tensor
from torch.nn.functional import scaled_dot_product_attention as attention

OFF, DEFAULT, POLICY, PLANS_ONLY = "cuDNN off", "default", "policy", "no FA3"
REPEATED_STEPS = 80


def timed(calls):
    """The milliseconds of a step, and of its longest call on the host."""
    torch.cuda.synchronize()
    start = last = time.perf_counter()
    longest = 0
    for inputs, options in calls:
        attention(*inputs, **options)
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3, longest * 1e3


@torch.no_grad()
def run(contender, title, seed, share, warmup, without_cudnn):
    torch.backends.cuda.enable_cudnn_sdp(contender != OFF)
    if contender == PLANS_ONLY:
        sys.modules.update(sgl_fa3=None, sgl_kernel=None)
    if contender in (POLICY, PLANS_ONLY):
        from sglang_guards import sdpa

        sdpa.install()
    if warmup:
        # As in a server, one small call of no workload's shape comes before the first request.
        timed([([tensor(1, 96, 2, 32)] * 3, {})])
        time.sleep(0.5)
    step, count = WORK[title]
    chance, steps, again, behind = random.Random(seed), [], [], 0
    for index in range(max(2, round(count * share))):
        calls = step(chance, index)
        steps.append(timed(calls))
        if contender == DEFAULT:
            if index < REPEATED_STEPS:
                again.append(timed(calls)[0])  # Its plans are now there, as if they had been free.
            behind += steps[-1][0] - without_cudnn[index][0]
            if behind > 3000 and index:
                break  # It would take minutes to finish. Free plans are judged from the second step on.
    return {"steps": steps, "again": again}


@torch.no_grad()
def decode_overhead():
    """Microseconds that the policy adds to a decode call. Two processes differ by more than that."""
    from sglang_guards.sdpa import entry

    warnings.simplefilter("ignore")  # Torch warns that a kernel is being replaced.
    calls = decode(None, 0) * 4

    def only_flash(query, key, value, **options):
        return torch._scaled_dot_product_flash_attention(query, key, value)[0]

    def microseconds(kernel):
        torch.backends.cuda.enable_cudnn_sdp(kernel is not None)
        library = torch.library.Library("aten", "IMPL")
        if kernel:
            library.impl(
                "scaled_dot_product_attention", kernel, "CompositeImplicitAutograd", allow_override=True
            )
        timed(calls[:5])
        total = timed(calls)[0]
        library._destroy()
        return total / len(calls) * 1e3

    kernels = {"the policy": entry.load_router(), "a Python kernel that only calls flash": only_flash}
    rounds = [{each: microseconds(each) for each in (None, *kernels.values())} for _ in range(101)]
    without = statistics.median(each[None] for each in rounds)
    lines = [f"a decode call with cuDNN off: {without:.1f} us"]
    for name, kernel in kernels.items():
        low, middle, high = statistics.quantiles(each[kernel] - each[None] for each in rounds)
        lines.append(f"{name} adds {middle:.1f} us (quartiles {low:.1f} and {high:.1f})")
    return "\n".join(lines)


def machine():
    from sglang_guards.sdpa import flash3
    from sglang_guards.sdpa.plans import builder

    frontend = getattr(builder.frontend(), "__version__", "missing")
    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, frontend {frontend}"
    return f"{torch.cuda.get_device_name()}, {versions}, FA3 {'there' if flash3.library() else 'missing'}"


def cold(function, *arguments):
    """This process never starts CUDA, so a fork of it has loaded no kernel."""
    with (
        tempfile.TemporaryDirectory() as os.environ["CUDA_CACHE_PATH"],  # Of compiled kernels
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process,
    ):
        return process.submit(function, *arguments).result()


def figures(results):
    """Each share is of cuDNN off's time for the same steps."""
    off = results[OFF]["steps"]

    def share(times, first=0):
        return sum(times[first:]) / sum(step for step, _ in off[first : len(times)])

    def stall(name):
        pairs = zip(results[name]["steps"], off, strict=False)
        return max(ours - theirs for pair in pairs for ours, theirs in zip(*pair, strict=True))

    shares = {name: share([step for step, _ in results[name]["steps"]]) for name in results}
    return {
        "off, s": sum(step for step, _ in off) / 1e3,
        "free plans": share(results[DEFAULT]["again"], first=1),  # The first step also loads kernels.
        **{name: shares[name] for name in (DEFAULT, POLICY, PLANS_ONLY)},
        "stall, ms": stall(POLICY),
        "no FA3, ms": stall(PLANS_ONLY),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes")
    parser.add_argument("--share", type=float, default=1.0, help="of each kind's steps")
    parser.add_argument("--no-warmup", action="store_true", help="let the work make a process's first call")
    parser.add_argument("--only", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--json", type=Path, help="keep every timing, for bench_sdpa_plot.py")
    options = parser.parse_args()
    if not cold(torch.cuda.is_available):
        sys.exit("this benchmark needs an NVIDIA GPU")
    kept, rows = {"machine": cold(machine), "results": {}}, {}
    print(kept["machine"])
    for title in options.only:
        results = kept["results"][title] = {}
        for name in (OFF, POLICY, PLANS_ONLY, DEFAULT):
            off = results.get(OFF, {}).get("steps")
            results[name] = cold(run, name, title, options.seed, options.share, not options.no_warmup, off)
        rows[title] = figures(results)
        if len(rows) == 1:
            print(f"{'':14}" + "".join(f"{column:>12}" for column in rows[title]))
        print(f"{title:14}" + "".join(f"{figure:12.3f}" for figure in rows[title].values()), flush=True)
        if options.json:
            options.json.write_text(json.dumps(kept))
    if rows.keys() >= set(FIRST_SIX):
        for column in ("free plans", POLICY, PLANS_ONLY):
            mean = statistics.geometric_mean(rows[title][column] for title in FIRST_SIX)
            print(f"geometric mean of the first six, {column}: {mean:.3f}")
    if "decode" in rows:
        print(cold(decode_overhead))


if __name__ == "__main__":
    main()
