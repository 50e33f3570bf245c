"""Times the SDPA policy beside torch's fixed choices on a real GPU. Every cell is a cold process."""

import argparse
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import torch._dynamo  # `install` needs it, and every cell would spend seconds on the import.
from bench_sdpa_work import MASKED, WORK, tensor
from torch.nn.functional import scaled_dot_product_attention as attention

OFF, DEFAULT, POLICY, NO_FLASH3 = "cuDNN off", "default", "policy", "no FA3"


def timed(calls):
    """In seconds."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for inputs, options in calls:
        attention(*inputs, **options)
    torch.cuda.synchronize()
    return time.perf_counter() - start


@torch.no_grad()
def run(contender, title, seed, share, without_cudnn):
    torch.backends.cuda.enable_cudnn_sdp(contender != OFF)
    if contender == NO_FLASH3:
        sys.modules.update(sgl_fa3=None, sgl_kernel=None)
    if contender in (POLICY, NO_FLASH3):
        from sglang_guards import sdpa

        sdpa.install()
    # As in a server, one small call of no workload's shape comes before the first request.
    timed([([tensor(1, 96, 2, 32)] * 3, {})])
    step, count = WORK[title]
    chance, steps, behind = random.Random(seed), [], 0
    for index in range(max(2, round(count * share))):
        steps.append(timed(step(chance, index)))
        if contender == DEFAULT and (behind := behind + steps[-1] - without_cudnn[index]) > 3:
            break  # It would take minutes to finish.
    return steps


def machine():
    from sglang_guards.sdpa import flash3

    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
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
    off = results[OFF]
    shares = {name: sum(steps) / sum(off[: len(steps)]) for name, steps in results.items()}
    return {
        "off, s": sum(off),
        **{name: shares[name] for name in (DEFAULT, POLICY, NO_FLASH3)},
        "of better": shares[NO_FLASH3] / min(shares[DEFAULT], 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes")
    parser.add_argument("--share", type=float, default=1.0, help="of each kind's steps")
    parser.add_argument("--only", nargs="+", choices=WORK, default=WORK)
    options = parser.parse_args()
    if not cold(torch.cuda.is_available):
        sys.exit("this benchmark needs an NVIDIA GPU")
    print(cold(machine))
    rows = {}
    for title in options.only:
        results = {}
        for name in (OFF, POLICY, NO_FLASH3, DEFAULT):
            results[name] = cold(run, name, title, options.seed, options.share, results.get(OFF))
        rows[title] = figures(results)
        if len(rows) == 1:
            print(f"{'':14}" + "".join(f"{column:>12}" for column in rows[title]))
        print(f"{title:14}" + "".join(f"{figure:12.3f}" for figure in rows[title].values()), flush=True)
    if rows.keys() == WORK.keys():
        for kinds, apart in (("unmasked kinds", MASKED), ("the same without decode", {*MASKED, "decode"})):
            mean = statistics.geometric_mean(rows[title][POLICY] for title in rows.keys() - apart)
            print(f"the policy's geometric mean, {kinds}: {mean:.3f}")


if __name__ == "__main__":
    main()
