"""Removes, doubles or misdirects SGLang's sums and gathers, one at a time, and counts those that are found.

A first run of each setup lists the lines that call one on activations. Each gives up to three mutants.
Reports are kept in --out, and a second run goes on where one stopped. Exit status: 1 if a mutant passes.
"""

import argparse
import os
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import kept_checks

PLAIN, SPLIT = "--tp 2 --attn-dp-size 2 --ep 2", "--tp 4 --attn-dp-size 2 --ep 4"
SETUPS = {
    "qwen3": f"--preset qwen3-30b-a3b -- {PLAIN}",
    "qwen3-split": f"--preset qwen3-30b-a3b -- {SPLIT}",
    "nemotron-split": f"--preset nemotron-3-nano -- {SPLIT}",
    "v3.2-split": f"--preset v3.2 -- {SPLIT}",
    "v4-split": f"--preset v4-flash -- {SPLIT}",
    "v4.1-split": f"--preset v4.1-flash -- {SPLIT}",
}
SITE = Path(__file__).with_name("sum_mutants_site")


class Mutant(NamedTuple):
    setup: str
    method: str
    place: str
    change: str

    @property
    def name(self):
        return " ".join(self)


def check(name, setup, options, *settings):
    ours, serve = (part.split() for part in SETUPS[setup].split(" -- "))
    path = os.pathsep.join([str(SITE), *filter(None, [os.getenv("PYTHONPATH")])])
    words = ["--sglang", options.sglang, "--on", options.on, "--no-shrink", *ours, "--"]
    words += [f"PYTHONPATH={path}", *settings, *serve, *options.serve_args]
    return kept_checks.Check(name, words, options.out)


def mutants_of(setup, listing):
    for method, place in sorted({tuple(line.split()) for line in listing.read_text().splitlines()}):
        yield Mutant(setup, method, place, "remove")
        # A second gather changes nothing, and with one rank in attention a swap is a removal.
        if "reduce" in method:
            yield Mutant(setup, method, place, "double")
        if setup.endswith("split"):
            yield Mutant(setup, method, place, "swap")


def outcome(report):
    if report["verdict"] == "fault":
        fault = report["faults"][0]
        return f"caught as {fault['kind']}" + ", not placed" * (not fault["where"])
    is_told = any(layer["not_followed"] for layer in report.get("sums", ()))
    return report["verdict"] + ", with sums not followed" * (is_told and report["verdict"] == "pass")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sglang", default="1.0.1")
    parser.add_argument("serve_args", nargs="*", help="after --, for every server")
    parser.add_argument("--on", choices=("sim", "gpu"), default="sim")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--count", type=int, help="draw only so many, by lot")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("build/sum-mutants"))
    options = parser.parse_args()
    listings = {setup: options.out.resolve() / f"{setup}.calls" for setup in options.setups}
    firsts = [check(setup, setup, options, f"SUM_CALLS={file}") for setup, file in listings.items()]
    kept_checks.run([each for each in firsts if each.verdict != "pass"], options.jobs)
    if failed := [each.name for each in firsts if each.verdict != "pass"]:
        parser.error(f"unchanged, these do not pass: {', '.join(failed)}")
    mutants = [each for setup, file in listings.items() for each in mutants_of(setup, file)]
    drawn = sorted(sorted(mutants, key=lambda each: zlib.crc32(each.name.encode()))[: options.count])
    checks = [check(each.name, each.setup, options, f"SUM_MUTANT={','.join(each[1:])}") for each in drawn]
    kept_checks.run([each for each in checks if each.verdict == "not run"], options.jobs)
    rows = [
        [*mutant, outcome(report), "".join(fault["where"] for fault in report.get("faults", ())[:1])]
        for mutant, report in zip(drawn, (each.report() for each in checks), strict=True)
    ]
    table = kept_checks.markdown(["Setup", "Call", "At", "Change", "Outcome", "Found at"], rows)
    (options.out / "table.md").write_text(f"{table}\n", "utf-8")
    print(f"{table}\n\n{len(drawn)} of {len(mutants)} mutants: {dict(Counter(row[4] for row in rows))}")
    return int(any(row[4].startswith("pass") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
