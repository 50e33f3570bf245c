"""sim_runner.py CHECKOUT OUT JOBS: runs test files on commits of an SGLang checkout, on a simulated GPU.

JOBS is a JSON list of [commit, files]. Each gets a process of its own, without the plugin, and a line in OUT.
"""

import gc
import importlib
import json
import multiprocessing
import runpy
import subprocess
import sys
import unittest
from pathlib import Path

from sglang_guards import sim


def git(checkout, *words):
    return subprocess.run(["git", "-C", checkout, *words], check=True, capture_output=True, text=True).stdout


def outcomes(file):
    """By test: `passed`, `skipped`, or the last line of its failure."""
    found = {}
    for case in runpy.run_path(file).values():
        if isinstance(case, type) and issubclass(case, unittest.TestCase):
            for test in unittest.defaultTestLoader.loadTestsFromTestCase(case):
                result = test.run(unittest.TestResult())
                problems = [text.strip().rpartition("\n")[2] for _, text in result.errors + result.failures]
                name = f"{case.__name__}.{test.id().rpartition('.')[2]}"
                found[name] = problems[0] if problems else "skipped" if result.skipped else "passed"
    return found


def job(checkout, commit, files, out):
    git(checkout, "checkout", "--quiet", "--detach", commit)
    importlib.invalidate_caches()
    for path in git(checkout, "diff", "--name-only", "main", commit, "--", "python").splitlines():
        name = path.removeprefix("python/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        assert Path(importlib.import_module(name).__file__) == checkout / path
    result = [outcomes(file) for file in files]
    assert "sglang_guards.plugin" not in sys.modules
    with out.open("a") as lines:
        print(json.dumps(result), file=lines)


def main(checkout, out, jobs):
    out.write_text("")
    gc.disable()
    sys.path.insert(0, str(checkout / "python"))
    sim.install("b200")
    # Slow to import and the same for every commit, so the jobs inherit them.
    for name in (
        "tilelang",
        "torch._dynamo",
        "transformers.processing_utils",
        "openai.types.responses",
        "fastapi",
    ):
        importlib.import_module(name)
    for commit, files in jobs:
        process = multiprocessing.get_context("fork").Process(target=job, args=(checkout, commit, files, out))
        process.start()
        process.join()
        assert process.exitcode == 0, commit


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
