"""Compares the ordered launches of an idle step between two runs, given their `check --logs` folders."""

import argparse
import difflib
import json
import sys
import tarfile
from pathlib import Path

# Torch has since given these new names.
RENAMED = {"all_gather_into_tensor": "all_gather_single", "reduce_scatter_tensor": "reduce_scatter_single"}


def idle_steps(logs: Path, rank: int) -> dict[str, list[str]]:
    """The launches and collectives of the last zero-row and the last padded step beside a lone request."""
    steps: dict[str, list[str]] = {}
    with tarfile.open(logs / "trace.tar.gz") as archive:
        traces = [list(map(json.loads, archive.extractfile(file))) for file in archive if file.isfile()]
    (trace,) = [t for t in traces if any(kind == "Rank" and facts["tp"] == rank for kind, _, facts in t)]
    lines: list[str] = []
    name = None
    for kind, _, facts in trace:
        if kind == "Step":
            lines = []
            name = (
                {9: "zero-row", 1: "padded"}.get(sum(facts["peer_rows"])) if facts["mode"] == "IDLE" else None
            )
        # A real GPU shows a library's Python calls, and the simulation its compiled ones.
        elif kind == "Launch" and facts["source"] != "library":
            lines.append(
                f"{facts['source']} {facts['name']} grid={facts['grid']} {facts['shapes']} {facts['where']}"
            )
        elif kind == "Collective":
            operation = RENAMED.get(facts["operation"], facts["operation"])
            lines.append(f"{operation} {facts['elements']} {facts['dtype']} {facts['where']}")
        elif kind == "StepEnd" and name:
            steps[name], lines = lines, []
    return steps


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs=2)
    parser.add_argument("--rank", type=int, default=1)
    args = parser.parse_args()
    first, second = (idle_steps(folder, args.rank) for folder in args.logs)
    for name in sorted(first.keys() | second.keys()):
        a, b = first.get(name, []), second.get(name, [])
        print(f"{name} idle step: {len(a)} and {len(b)} calls, {'identical' if a == b else 'different'}")
        for line in difflib.unified_diff(a, b, *map(str, args.logs), n=0, lineterm=""):
            print(line)
    return not first or first != second


if __name__ == "__main__":
    sys.exit(main())
