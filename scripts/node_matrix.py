"""Starts one 8-GPU node's usual layouts before and after the patches, and prints a table.

    python scripts/node_matrix.py --on gpu --sglang 0.5.21 -- --model-path /models/DeepSeek-V4.1-Flash

Every other argument goes to `sglang-guards check`; the layout is added to the serve arguments.
The exit status is the worst of the patched runs'.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

LAYOUTS = {
    "tp8-dp8": "--tp-size 8 --ep-size 8 --attn-dp-size 8",
    "tp8-dp4": "--tp-size 8 --ep-size 8 --attn-dp-size 4",
    "tp4-dp4": "--tp-size 4 --ep-size 4 --attn-dp-size 4",
    "tp8": "--tp-size 8 --ep-size 8",
}


def check(options: list[str], serve_args: list[str], folder: Path) -> tuple[int, str]:
    """The exit status, and the verdict in a few words."""
    folder.mkdir(parents=True, exist_ok=True)
    (report_file := folder / "report.json").unlink(missing_ok=True)
    command = [sys.executable, "-m", "sglang_guards", "check", "--report", report_file, "--logs", folder]
    status = subprocess.run([*command, *options, "--", *serve_args], stdout=sys.stderr).returncode
    if status not in (0, 1, 3) or not report_file.exists():  # Bad input, or Ctrl-C.
        sys.exit(status)
    report = json.loads(report_file.read_text())
    findings = [
        f"{finding['kind']} in {finding['scenario']} on ranks {finding['ranks']} at {finding['where'] or '-'}"
        for finding in report["faults"] or report["unknowns"]
    ]
    kind = "simulated" if report["on"] == "sim" else "real"
    return status, "; ".join([f"{report['verdict']} ({kind} {report['gpu'] or 'GPU'})", *findings])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--layout", action="append", choices=LAYOUTS, help="only this one; may be repeated")
    parser.add_argument("--out", type=Path, default=Path("build/node-matrix"), help="for reports and logs")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    own, options = parser.parse_known_args(words[:split])
    rows, statuses = ["| Layout | Stock | Patched |", "|---|---|---|"], []
    for name in own.layout or LAYOUTS:
        serve_args = [*words[split + 1 :], *LAYOUTS[name].split()]
        _, before = check([*options, "--stock"], serve_args, own.out / f"{name}-stock")
        status, after = check(options, serve_args, own.out / f"{name}-patched")
        rows.append(f"| {name} | {before} | {after} |")
        statuses.append(status)
    print(*rows, sep="\n")
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
