"""Checks a list of serve commands and a folder of model configs in simulation, and writes a table.

Reports, server logs and table.md are kept in --out. A second run takes only what has no pass or fault yet.
Exit status: 3 if a check is left without either, else 1 if one found a fault, else 0.
"""

import argparse
import json
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import kept_checks
from sglang_guards.common.versions import NEWEST
from sglang_guards.launch.model.presets import PRESETS

CONFIG_COMMAND = "sglang serve --model-path MODEL --tp 4 --ep 4 --attn-dp-size 2"
BLACKWELL_FORMAT = re.compile("nvfp4|modelopt_fp4", re.IGNORECASE)
MODEL = re.compile(r"(?<=[\s=])MODEL(?!\S)")
MODEL_OPTION = re.compile(rf"(\s--model(-path)?[\s=]+)?{MODEL.pattern}")
SETTLED = ("pass", "fault")


class Entry(NamedTuple):
    name: str
    model: str
    command: str = ""
    files: tuple[Path, ...] = ()  # A deployment's, in place of the command.
    release: str = NEWEST
    gpu: str = "h200"
    source: str = ""

    def check(self, models, out):
        options = ["--sglang", self.release, "--gpu", self.gpu]
        options += ["--skip-fit"] * (self.command == CONFIG_COMMAND)  # Its layout is not the model's own.
        options += [word for file in self.files for word in ("--from", str(file))]
        if self.model in PRESETS and not (models / self.model).exists():
            options += [
                "--preset",
                self.model,
                *["--", MODEL_OPTION.sub("", self.command)] * (not self.files),
            ]
        elif self.files:
            options += ["--", "--model-path", str(models / self.model)]
        else:
            options += ["--", MODEL.sub(lambda _: shlex.quote(str(models / self.model)), self.command)]
        return kept_checks.Check(self.name, options, out)


def listed_commands(file):
    listed = json.loads(file.read_bytes())
    entries = [Entry(**{key: each[key] for key in Entry._fields if key in each}) for each in listed]
    if unclear := [each.name for each in entries if bool(each.command) == bool(each.files)]:
        raise ValueError(f"{unclear[0]} needs either a command or files")
    return [each._replace(files=tuple(file.parent / name for name in each.files)) for each in entries]


def configs(models):
    entries = []
    for folder in sorted(path for path in models.iterdir() if (path / "config.json").exists()):
        files = [file for name in ("config.json", "hf_quant_config.json") for file in folder.glob(name)]
        blackwell = any(BLACKWELL_FORMAT.search(file.read_text("utf-8", "replace")) for file in files)
        entries.append(Entry(folder.name, folder.name, CONFIG_COMMAND, gpu="b200" if blackwell else "h200"))
    return entries


def row(entry, report):
    verdict = report["verdict"]
    if verdict == "fault":
        fault = report["faults"][0]
        verdict += f" at `{Path(fault['where']).name}`" if fault["where"] else f" ({fault['kind']})"
    # Until a server has answered, nothing shows that the command starts.
    started = any(report.get("requests", {}).values())
    servers = report.get("servers", [report])
    as_typed = "no" if any(each.get("corrections") for each in servers) else "yes" if started else ""
    name = f"[{entry.name}]({entry.source})" if entry.source else entry.name
    seconds = f"{sum(each['seconds'] for each in servers):.0f}" if "seconds" in report else ""
    return [name, entry.release, entry.gpu, verdict, as_typed, seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=Path, help="a JSON list; see docs/results.md")
    parser.add_argument("--models", type=Path, help="a folder with a subfolder for each model")
    parser.add_argument("--no-configs", action="store_true", help="leave out each model's own check")
    parser.add_argument("--only", nargs="*", metavar="NAME", help="run just these; none prints the table")
    parser.add_argument("--again", action="store_true", help="also rerun those that have a pass or a fault")
    parser.add_argument("--jobs", type=int, default=1, help="checks at a time; more makes each take longer")
    parser.add_argument("--out", type=Path, default=Path("build/survey"))
    options = parser.parse_args()
    try:
        entries = listed_commands(options.commands) if options.commands else []
        entries += configs(options.models) if options.models and not options.no_configs else []
    except (OSError, ValueError, TypeError) as error:
        parser.error(f"cannot read the commands or the models: {error}")
    checks = [entry.check(options.models or Path(), options.out) for entry in entries]
    if not checks:
        parser.error("nothing to check: give --commands, --models or both")
    if len({check.file() for check in checks}) < len(checks):
        parser.error("each command and model needs a name of its own")
    if strange := set(options.only or ()) - {check.name for check in checks}:
        parser.error(f"no command or model is named {', '.join(sorted(strange))}")
    chosen = [check for check in checks if options.only is None or check.name in options.only]
    due = [check for check in chosen if options.again or check.verdict not in SETTLED]
    kept_checks.run(due, options.jobs, keep_logs=True)

    header = ["Name", "Release", "GPU", "Verdict", "Starts as typed", "Seconds"]
    table = kept_checks.markdown(header, map(row, entries, (check.report() for check in checks)))
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "table.md").write_text(f"{table}\n", "utf-8")
    print(table)
    verdicts = {check.verdict for check in chosen}
    return 3 if verdicts - {*SETTLED} else 1 if "fault" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
