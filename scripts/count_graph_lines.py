"""Counts the Python that a piecewise decode step runs, in a simulated server. Unlike a time, it has no noise.

    python scripts/count_graph_lines.py [CHECK_OPTIONS] -- SERVE_ARGS

It counts in SGLang, FlashInfer and this package, from the first segment's replay to the last. It also counts
what the host launches meanwhile, segments aside.
This file is also the SGLang plugin that does the counting.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

RESULTS = "COUNT_GRAPH_LINES_RESULTS"
COUNTED = ("sglang.", "sglang_guards.graphs.", "flashinfer.")


def load():
    from sglang_guards.common.imports import after_import

    after_import("sglang.srt.model_executor.runner_backend.full_cuda_graph_backend", intercept)


def intercept(module):
    replay, seen = module.FullCudaGraphBackend.replay, Counter()

    def replay_and_count(backend, key, batch, **kwargs):
        from sglang_guards.trace import kernels

        if type(backend).__name__ != "PiecewiseBackend" or not batch.batch_size:
            return replay(backend, key, batch, **kwargs)
        seen[key, batch.batch_size] += 1
        if kernels.is_listing():
            return replay(backend, key, batch, **kwargs)
        output, counts = counting(lambda: replay(backend, key, batch, **kwargs))
        kind = "padded" if backend._runner.bs > batch.batch_size else "not padded"
        kind += ", first of its size" * (seen[key, batch.batch_size] == 1)
        with Path(os.environ[RESULTS]).open("a") as results:
            print(json.dumps([kind, counts]), file=results)
        return output

    module.FullCudaGraphBackend.replay = replay_and_count


def counting(function):
    from sglang_guards.trace import events, kernels, launches
    from torch.utils._python_dispatch import TorchDispatchMode

    counts, in_segment = Counter(), []
    launches.only_empty_ones = False

    def on_line(frame, event, arg):
        counts["lines"] += event == "line"
        return on_line

    def on_segments_line(frame, event, arg):
        if event == "return":
            in_segment.clear()
        return on_segments_line

    def on_call(frame, event, arg):
        module = frame.f_globals.get("__name__") or ""
        if module == "sglang_guards.sim.device.graphs" and frame.f_code.co_name == "replay":
            counts["segments"] += 1
            in_segment.append(True)
            return on_segments_line
        if in_segment or not module.startswith(COUNTED):
            return None
        counts["calls"] += 1
        return on_line

    def on_event(event):
        counts["launches"] += isinstance(event, events.Launch) and not in_segment

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            counts["launches"] += bool(args) and kernels._computes(operator, args[0]) and is_sglangs()
            return operator(*args, **kwargs or {})

    def is_sglangs():
        """The simulation computes with torch too."""
        frame = sys._getframe(2)
        while frame.f_globals["__name__"].startswith("torch."):
            frame = frame.f_back
        return not in_segment and frame.f_globals["__name__"].startswith(COUNTED)

    events.listeners.append(on_event)
    with Operators():
        sys.settrace(on_call)
        try:
            return function(), counts
        finally:
            sys.settrace(None)
            events.listeners.remove(on_event)


def main():
    with tempfile.TemporaryDirectory() as folder:
        (metadata := Path(folder, "count_graph_lines-0.dist-info")).mkdir()
        (metadata / "METADATA").write_text("Name: count-graph-lines\nVersion: 0\n")
        (metadata / "entry_points.txt").write_text("[sglang.srt.plugins]\ncount = count_graph_lines:load\n")
        (results := Path(folder, "results")).touch()
        path = os.pathsep.join([folder, str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])])
        command = [sys.executable, "-m", "sglang_guards", "check", *sys.argv[1:]]
        done = subprocess.run(
            [*command, "--cuda-graph-backend-decode", "breakable"],
            env=os.environ | {RESULTS: str(results), "PYTHONPATH": path},
        )
        steps = defaultdict(list)
        for kind, counts in map(json.loads, results.read_text().splitlines()):
            steps[kind].append(counts)
    print(f"\nMedians for each attention call\n{'step':30}   lines   calls  launches")
    for kind, found in sorted(steps.items()):
        medians = (
            statistics.median(each[name] / (each["segments"] - 1) for each in found)
            for name in ("lines", "calls", "launches")
        )
        print("{:30}{:8.1f}{:8.1f}{:10.1f}".format(kind, *medians))
    return done.returncode or not steps


if __name__ == "__main__":
    sys.exit(main())
