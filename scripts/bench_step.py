"""Times a busy decode step and a zero-token step, patched against stock, inside one real server.

    python scripts/bench_step.py [CHECK_OPTIONS] -- SERVE_ARGS     (two DP ranks, eager)

This file is also an SGLang plugin. When a lone request gives a rank the step in question, the rank repeats
it, switching the patches on and off in shuffled order. Its peer waits on the CPU and collectives are left
out, so the time is the rank's own and the patches' share of it is as large as it can be. Repeating
a decode step spoils that request's output, so the check's verdict is not shown.
"""

import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

RESULTS = "BENCH_STEP_RESULTS"
# Each step is timed until it has this many pairs, or has taken this long.
PAIRS = int(os.environ.get("BENCH_STEP_PAIRS", 300))
SECONDS = float(os.environ.get("BENCH_STEP_SECONDS", 300))
SETTLING = 10
# By the DP ranks' token counts: the step, and the rank that has it.
STEPS = {(1, 0): ("busy decode", 0), (9, 0): ("zero-token", 1)}


def load():
    from sglang_guards.common.imports import after_import

    after_import("sglang.srt.model_executor.model_runner", intercept)


def intercept(module):
    prepare, seen = module.ModelRunner._prepare_eager_forward_batch, []

    def prepare_and_time(runner, batch):
        import torch

        prepare(runner, batch)
        counts = tuple(batch.original_global_num_tokens_cpu or ())
        seen.append(counts)
        # Not in warmup, whose first steps set things up together with the peer.
        if seen.count((9, 0)) > 1 and (step := STEPS.pop(counts, None)):
            torch.cuda.synchronize()
            result = Path(os.environ[RESULTS], f"{step[0]}.json")
            if torch.distributed.get_rank() == step[1]:
                result.write_text(json.dumps(time_step(runner.eager_runner, batch)))
            while not result.exists():  # The check would take so long a barrier for a hang.
                time.sleep(0.1)

    module.ModelRunner._prepare_eager_forward_batch = prepare_and_time


def switches(runner):
    """(object, attribute, stock value, patched value) for every edit on the step's path."""
    import tilelang
    from sglang_guards.common import releases
    from sglang_guards.patches import PATCHES
    from sglang_guards.patching import in_memory
    from sglang_guards.patching.assessment import assess
    from sglang_guards.patching.patch import PatchState

    found = [
        (owner, name, getattr(owner, name).__wrapped__, getattr(owner, name))
        for owner, name in ((type(runner), "execute"), (tilelang.JITKernel, "__call__"))
        if hasattr(getattr(owner, name), "__wrapped__")
    ]
    for judged in (judged for each in assess(releases.installed(), PATCHES) for judged in each.edits):
        module = sys.modules.get(judged.edit.module)
        if module and judged.state is PatchState.APPLIED and not judged.edit.decorates:
            function = in_memory._loaded(module, judged.target)
            patched = function.__code__
            in_memory.swap_code(module, judged.target)
            found.append((function, "__code__", function.__code__, patched))
            function.__code__ = patched
    return found


@contextlib.contextmanager
def alone():
    """No collectives, and none of the check's recording."""
    import torch.distributed as dist
    from sglang.srt.distributed import parallel_state
    from sglang.srt.distributed.device_communicators.pynccl import PyNcclCommunicator
    from sglang_guards.trace import collectives, events

    def clear(output, *args, **kwargs):
        output.zero_()

    names = {*collectives.TORCH_COLLECTIVES, "all_gather_single", "reduce_scatter_single"}
    missed = RuntimeError("this collective was not left out, and would wait for ever")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(collectives, "_report", side_effect=missed))
        stack.enter_context(mock.patch.object(events, "listeners", []))
        for owner in (dist, parallel_state, PyNcclCommunicator):
            for name in names & set(vars(owner)):
                replacement = staticmethod(clear) if owner is PyNcclCommunicator else clear
                stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def time_step(runner, batch):
    import torch

    def run():
        torch.cuda.synchronize()
        started = time.perf_counter()
        runner.execute(batch)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) * 1e3

    def switch(side):
        for owner, name, stock, patched in edits:
            setattr(owner, name, stock if side == "stock" else patched)
        run()  # Python specialises a function's code anew after a switch.

    times, lines = {"stock": [], "patched": []}, {}
    with alone():
        run()
        edits = switches(runner)
        deadline = time.monotonic() + SECONDS
        for pair in range(SETTLING + PAIRS):
            for side in random.sample(list(times), 2):
                switch(side)
                times[side].append(run())
            if pair > SETTLING and time.monotonic() > deadline:
                break
        for side in times:  # This leaves the patches on.
            switch(side)
            lines[side] = count_lines(run)
    return {"times": {side: values[SETTLING:] for side, values in times.items()}, "lines": lines}


def count_lines(function):
    """The lines of SGLang's and the patches' Python that it runs. Unlike a time, this has no noise."""
    count = 0

    def on_line(frame, event, arg):
        nonlocal count
        count += event == "line"
        return on_line

    def on_call(frame, event, arg):
        module = frame.f_globals.get("__name__") or ""
        return on_line if module.startswith(("sglang.", "sglang_guards.patches.")) else None

    sys.settrace(on_call)
    try:
        function()
    finally:
        sys.settrace(None)
    return count


def main():
    with tempfile.TemporaryDirectory() as folder:
        (metadata := Path(folder, "bench_step-0.dist-info")).mkdir()
        (metadata / "METADATA").write_text("Name: bench-step\nVersion: 0\n")
        (metadata / "entry_points.txt").write_text("[sglang.srt.plugins]\nbench_step = bench_step:load\n")
        path = os.pathsep.join([folder, str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])])
        environment = os.environ | {RESULTS: folder, "PYTHONPATH": path, "CUDA_LAUNCH_BLOCKING": "0"}
        check = subprocess.run(
            [sys.executable, "-m", "sglang_guards", "check", "--on=gpu", *sys.argv[1:]],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        results = {path.stem: json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))}
    print("\nstep         pairs  stock ms  patched ms  median change (95% interval)  lines")
    for step, result in results.items():
        times, lines = result["times"], result["lines"]
        ratios = [100 * (b / a - 1) for a, b in zip(times["stock"], times["patched"], strict=True)]
        medians = sorted(statistics.median(random.choices(ratios, k=len(ratios))) for _ in range(1000))
        stock, patched = map(statistics.median, times.values())
        change = f"{statistics.median(ratios):+.2f}% ({medians[25]:+.2f} to {medians[975]:+.2f})"
        counted = f"{lines['stock']} -> {lines['patched']}"
        print(f"{step:11}  {len(ratios):5}  {stock:8.3f}  {patched:10.3f}  {change:28}  {counted}")
    if len(results) != len(STEPS):
        sys.exit(f"\nThe check ended before every step was timed:\n{check.stdout}")


if __name__ == "__main__":
    main()
