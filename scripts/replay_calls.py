"""Holds the simulation's records of compiled code to what the real libraries do.

    record FILE CHECK_ARGS...   adds the library calls of a simulated check on an H200 to FILE
    simulate FILE RELEASE       makes each call in the simulation: as it was, with no rows and with a pad row
    compare FILE                makes them on a real GPU, and prints where the outcomes differ

An outcome is a refusal, or the shapes and dtypes of the results. `compare` exits 1 if one differs.
"""

import argparse
import copy
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import library_calls
import torch
from sglang_guards import sim
from sglang_guards.common import releases
from sglang_guards.sim.libraries import records

REFUSED = "refused"
# The GPU's machine may lack the CuTe DSL, in which FlashInfer's other norms are written.
ENVIRONMENT = {"FLASHINFER_USE_CUDA_NORM": "1"}


def record(file, check_arguments):
    calls = json.loads(file.read_text()) if file.exists() else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(
            "import sys\nif 'sglang_guards.launch.hooks.serve' in sys.orig_argv:\n"
            f"    import library_calls; library_calls.record_into({folder!r})\n"
        )
        path = os.pathsep.join([folder, str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
        command = [sys.executable, "-m", "sglang_guards", "check", *check_arguments]
        subprocess.run(command, env=os.environ | ENVIRONMENT | {"PYTHONPATH": path})
        for rank in sorted(Path(folder).glob("*.jsonl")):
            calls += map(json.loads, rank.read_text().splitlines())
    by_kind = {
        (call["function"], *(len(t["shape"]) for t in library_calls.tensors_of(call))): call for call in calls
    }
    file.write_text(json.dumps(list(by_kind.values())))


def variants(call):
    rows, empty, padded = library_calls.rows_of(call), copy.deepcopy(call), copy.deepcopy(call)
    for tensor in library_calls.tensors_of(empty):
        if tensor["shape"][0] == rows:
            tensor["shape"][0], tensor["values"] = 0, None
    first = library_calls.tensors_of(padded)[0]
    first["shape"][0], first["values"] = rows + 1, None
    return {"as recorded": call, "no rows": empty, "a pad row": padded}


def outcome(call):
    try:
        result = library_calls.make(call)
        torch.ones(1, device="cuda").item()  # A refused launch's error goes to whoever asks next.
    except (ImportError, AttributeError, TypeError) as error:
        return {"result": None, "why": repr(error)[:300]}  # This version of the library has no such call.
    except Exception as error:
        return {"result": REFUSED, "why": repr(error)[:300]}
    parts = result if isinstance(result, (tuple, list)) else [result]
    return {"result": [[[*part.shape], str(part.dtype)] for part in parts if torch.is_tensor(part)]}


def simulate(file, release):
    sys.path.insert(0, str(releases.locate(release)))
    sim.install("h200")
    calls = json.loads(file.read_text())
    for call in calls:
        with sim.recording() as launches:
            call["simulated"] = {name: outcome(variant) for name, variant in variants(call).items()}
        call["records"] = sorted(filter(None, {records.pattern_for(launch.name) for launch in launches}))
    file.write_text(json.dumps(calls))


def outcome_alone(call):
    """In a process of its own, as an illegal access spoils the GPU for every later call."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    receiver, sender = context.Pipe()
    process = context.Process(target=send_outcome, args=(call, sender))
    process.start()
    process.join()
    if not receiver.poll():
        raise RuntimeError(f"the process for {call['function']} did not get as far as the call")
    receiver.recv()
    return receiver.recv() if receiver.poll() else {"result": REFUSED, "why": f"exit {process.exitcode}"}


def send_outcome(call, sender):
    sender.send(torch.ones(1, device="cuda").item())
    sender.send(outcome(call))


def compare(file, jobs):
    cases = [(call, *variant) for call in json.loads(file.read_text()) for variant in variants(call).items()]
    counts, confirmed = dict.fromkeys(("agree", "differ", "not in this version"), 0), set()
    with ThreadPoolExecutor(jobs) as pool:
        for (call, name, _), real in zip(cases, pool.map(outcome_alone, [c[2] for c in cases]), strict=True):
            simulated = call["simulated"][name]
            verdict = "agree" if real["result"] == simulated["result"] else "differ"
            verdict = "not in this version" if real["result"] is None else verdict
            counts[verdict] += 1
            confirmed.update(call["records"] if verdict == "agree" else ())
            detail = f"\n  real: {real}\n  simulated: {simulated}" * (verdict != "agree")
            print(
                f"{verdict}: {call['function']}, {name}{' (refused)' * (real['result'] == REFUSED)}{detail}"
            )
    print(counts, "\nRecords that were met:", *sorted(confirmed))
    return int(counts["differ"] > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=8, help="processes on the GPU at a time")
    parser.add_argument("command", choices=("record", "simulate", "compare"))
    parser.add_argument("file", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    if options.command == "record":
        return record(options.file, options.arguments)
    if options.command == "simulate":
        return simulate(options.file, *options.arguments)
    return compare(options.file, options.jobs)


if __name__ == "__main__":
    sys.exit(main())
