"""Runs each patch over all pairs of the options that reach it, in simulation, and prints a table.

A command breaks the rules if the patches make it fail, or turn its exception into a silent fault.
Each finished check is kept in --out, so a second run goes on where the first one stopped.
Exit status: 1 if a command breaks the rules, else 3 if one is unknown, else 0.
"""

import argparse
import collections
import functools
import hashlib
import itertools
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import kept_checks
import options_reach as reach
from sglang_guards import patches

SILENT_WARNINGS = {"unwritten-rows", "index"}
VERDICTS = ("pass", "fails both ways", "unknown", "BROKEN")


class Row(NamedTuple):
    """One command."""

    server: str
    values: dict

    @property
    def name(self):
        varied = (name for name, values in reach.SERVERS[self.server].values.items() if len(values) > 1)
        return " ".join([self.server, *(f"{name}={self.values[name]}" for name in varied)])

    def pairs(self):
        """Each patch that it runs, with every two of that patch's options as they are set here."""
        return {
            (patch, *((name, self.values[name]) for name in names))
            for patch, (servers, options) in reach.REACH.items()
            if self.server in servers.split()
            for names in itertools.combinations(options.split(), 2)
            if all(name in reach.SERVERS[self.server].values for name in names)
        }

    def check(self, folder, stock):
        arguments = reach.arguments(reach.SERVERS[self.server], self.values, folder / "models")
        arguments = ["--stock"] * stock + arguments
        # A result does not outlive a change to its command, or to the patches that it ran with.
        ran = " ".join(arguments).replace(str(folder), "") + ("" if stock else patch_sources())
        digest = hashlib.sha256(ran.encode()).hexdigest()[:8]
        return kept_checks.Check(f"{self.name} {'stock' if stock else 'patched'} {digest}", arguments, folder)


@functools.cache
def patch_sources():
    files = sorted(Path(patches.__file__).parent.glob("*/*.py"))
    return "".join(file.read_text() for file in files if not file.name.endswith("probe.py"))


def possible_rows():
    for name, server in reach.SERVERS.items():
        choices = [server.values.get(option, values[:1]) for option, values in reach.VALUES.items()]
        rows = (Row(name, dict(zip(reach.VALUES, each, strict=True))) for each in itertools.product(*choices))
        yield from (row for row in rows if reach.can_start(server, row.values))


def covering_rows():
    """Few rows that hold every pair. Each next one adds the most pairs, and on a tie has the fewest ranks."""
    offers = [(row, row.pairs()) for row in possible_rows()]
    missing, chosen = set().union(*(pairs for _, pairs in offers)), []
    while missing:
        chosen.append(max(offers, key=lambda offer: (len(offer[1] & missing), -reach.ranks(offer[0].values))))
        missing -= chosen[-1][1]
    # Later rows may have made an early one needless.
    for offer in chosen.copy():
        if offer[1] <= set().union(*(other[1] for other in chosen if other is not offer)):
            chosen.remove(offer)
    return sorted((row for row, _ in chosen), key=lambda row: list(reach.SERVERS).index(row.server))


def outcome(report):
    """A verdict of the check's, with a fault or a pass told apart by whether anything would show on a GPU."""
    if report["verdict"] == "pass":
        return "silent warning" if SILENT_WARNINGS & {each["kind"] for each in report["warnings"]} else "pass"
    if report["verdict"] != "fault":
        return report["verdict"]
    # One exception ends a server, whatever else is wrong with it.
    raises = any(
        fault["kind"] in ("exception", "zero-grid", "exit") and not fault["message"].startswith("OutOfRange")
        for fault in report["faults"]
    )
    return "exception" if raises else "silent fault"


def judge(stock, patched):
    if patched == "pass":
        return "pass"
    if {stock, patched} & {"unknown", "not run"} or stock == patched == "refused":
        return "unknown"
    if patched == "silent warning":
        return "pass" if stock.startswith("silent") else "BROKEN"
    if stock in ("pass", "silent warning") or (patched == "silent fault" and stock != patched):
        return "BROKEN"
    return "fails both ways"


def outcomes(row, folder):
    return [outcome(row.check(folder, stock).report()) for stock in (True, False)]


def run(row, folder):
    for stock in (False, True):
        check = row.check(folder, stock)
        if check.verdict == "not run":
            kept_checks.run([check], jobs=1)
        # Nothing that stock SGLang does could make a clean pass break the rules.
        if outcome(check.report()) == "pass":
            return


def tables(rows, folder):
    verdicts = [judge(*outcomes(row, folder)) for row in rows]
    judged = list(zip(rows, verdicts, strict=True))
    by_server = []
    for name in dict.fromkeys(row.server for row in rows):
        counts = collections.Counter(verdict for row, verdict in judged if row.server == name)
        numbers = counts.total(), *(counts[verdict] for verdict in VERDICTS)
        by_server.append([name, reach.SERVERS[name].release, *map(str, numbers)])
    yield kept_checks.markdown(["Server", "Release", "Commands", *VERDICTS], by_server)

    others = [[row.name, *outcomes(row, folder), verdict] for row, verdict in judged if verdict != "pass"]
    if others:
        yield kept_checks.markdown(["Command", "Stock", "Patched", "Verdict"], others)

    wanted = set().union(*(row.pairs() for row in rows))
    held = set().union(*(row.pairs() for row, verdict in judged if verdict == "pass"))
    yield f"Pairs in a command that passes: {len(held)} of {len(wanted)}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=reach.SERVERS, default=reach.SERVERS, metavar="SERVER")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    parser.add_argument("--table", action="store_true", help="print what is known so far, and run nothing")
    parser.add_argument("--out", type=Path, default=Path("build/options"))
    options = parser.parse_args()
    rows = [row for row in covering_rows() if row.server in options.only]
    if options.list:
        for row in rows:
            print("sglang-guards check", shlex.join(row.check(options.out, stock=False).arguments))
        return 0
    for row in () if options.table else rows:
        run(row, options.out)
    print(*tables(rows, options.out), sep="\n\n")
    verdicts = {judge(*outcomes(row, options.out)) for row in rows}
    return 1 if "BROKEN" in verdicts else 3 if "unknown" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
