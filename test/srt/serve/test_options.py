"""scripts/options.py: which commands it runs, and how it judges them."""

import itertools
import json
import subprocess
import sys

import options
import options_reach as reach
import pytest
from sglang_guards.patches import PATCHES


def report(verdict, kind=None, message=""):
    findings = [{"kind": kind, "message": message}] if kind else []
    return {"verdict": verdict, "faults": findings, "warnings": findings}


PASS, UNKNOWN, REFUSED = report("pass"), report("unknown"), report("refused")
RAISES = report("fault", "exception", "AssertionError")
OVERRUNS = report("fault", "exception", "OutOfRange: the kernel writes element 9")
BOTH = RAISES | {"faults": [*RAISES["faults"], {"kind": "pad-rows", "message": ""}]}
HANGS, UNWRITTEN = report("fault", "hang"), report("pass", "unwritten-rows")


def test_each_patch_states_the_options_that_reach_it():
    assert reach.REACH.keys() == {patch.name for patch in PATCHES}
    for servers, names in reach.REACH.values():
        assert set(servers.split()) <= reach.SERVERS.keys() and set(names.split()) <= reach.VALUES.keys()


def test_every_server_gets_a_command():
    assert {row.server for row in options.covering_rows()} == reach.SERVERS.keys()


def test_the_commands_hold_every_pair_that_can_start():
    chosen, possible = options.covering_rows(), list(options.possible_rows())
    assert len(chosen) * 10 < len(possible)
    for patch, (servers, names) in reach.REACH.items():
        for two in itertools.combinations(names.split(), 2):
            having = [each for each in servers.split() if set(two) <= reach.SERVERS[each].values.keys()]
            run, wanted = (
                {(row.values[two[0]], row.values[two[1]]) for row in rows if row.server in having}
                for rows in (chosen, possible)
            )
            assert run == wanted, (patch, two)


@pytest.mark.parametrize(
    ("stock", "patched", "verdict"),
    [
        (RAISES, PASS, "pass"),
        (UNWRITTEN, UNWRITTEN, "pass"),
        *((PASS, worse, "BROKEN") for worse in (RAISES, HANGS, REFUSED, UNWRITTEN)),
        *((RAISES, silent, "BROKEN") for silent in (OVERRUNS, HANGS, UNWRITTEN)),
        (UNWRITTEN, RAISES, "BROKEN"),
        (BOTH, OVERRUNS, "BROKEN"),
        (RAISES, RAISES, "fails both ways"),
        (HANGS, OVERRUNS, "fails both ways"),
        (PASS, UNKNOWN, "unknown"),
        (UNKNOWN, RAISES, "unknown"),
        (REFUSED, REFUSED, "unknown"),
    ],
)
def test_the_rules(stock, patched, verdict):
    assert options.judge(options.outcome(stock), options.outcome(patched)) == verdict


def test_it_goes_on_from_kept_reports_and_exits_by_the_worst(tmp_path):
    first, *others = (row for row in options.covering_rows() if row.server == "glm")

    def keep(row, stock, kept):
        row.check(tmp_path, stock).file().write_text(json.dumps(kept))

    def run(*more):
        command = [sys.executable, options.__file__, "--only", "glm", "--out", tmp_path, *more]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("--table").returncode == 3
    for row in (first, *others):
        keep(row, False, PASS)
    done = run()
    assert (done.returncode, done.stderr) == (0, "")
    keep(first, False, OVERRUNS)
    keep(first, True, RAISES)
    done = run()
    assert done.returncode == 1 and f"| {first.name} | exception | silent fault | BROKEN |" in done.stdout
