"""Takes SGLang's own guards out, one at a time, and counts how many of those faults the check finds.

A first run of each setup shows which guards act in it. Of those, --count are drawn by lot, and each is tried
in those setups until one finds it. Reports are kept in --out, and a second run goes on where one stopped.
Exit status: 1 if a mutant passes that mutants_harmless.json does not explain, else 0.
"""

import argparse
import ast
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import guards
import kept_checks
from sglang_guards.common import releases
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import PatchState

EAGLE = "--speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1"
# The quickest first.
SETUPS = {
    "qwen3": "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2",
    "nemotron": "--preset nemotron-3-nano -- --tp 2 --attn-dp-size 2",
    "qwen3-padded": "--preset qwen3-30b-a3b -- --tp 4 --ep 4 --attn-dp-size 2",
    "v3.2-mtp": f"--preset v3.2 -- --tp 2 --attn-dp-size 2 {EAGLE} --speculative-num-draft-tokens 3",
    "v4": "--preset v4-flash -- --tp 2 --attn-dp-size 2",
}
# These patches would stand in for a guard that is taken out.
NO_NETS = "SGLANG_GUARDS_DISABLE=mhc,runner,dsv4-empty-step"
# Of a mutant's outcomes in several setups, the first of these counts.
OUTCOMES = (
    "caught",
    "caught, not placed",
    "not run",
    "unknown",
    "refused",
    "passed with a warning",
    "passed",
)
HARMLESS = Path(__file__).with_name("mutants_harmless.json")


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def changed_copy(root, folder, texts):
    for part in root.glob("sglang*"):
        shutil.copytree(part, folder / part.name, copy_function=link_or_copy)
    for path, text in texts.items():
        (folder / "sglang" / path).unlink()  # It is a link to the release's own.
        (folder / "sglang" / path).write_text(text, "utf-8")
    return str(folder)


def sources(root):
    """Without the functions that a patch edits, as changing one could make its patch drift."""
    edited = {
        (judged.edit.path, judged.target.node.name)
        for patch in assess(root, PATCHES)
        for judged in patch.edits
        if judged.state is PatchState.APPLIED
    }
    for folder in guards.FOLDERS:
        for file in sorted((root / "sglang" / folder).rglob("*.py")):
            path, tree = str(file.relative_to(root / "sglang")), ast.parse(file.read_bytes())
            if found := [each for each in guards.find(path, tree) if (path, each.function) not in edited]:
                yield path, tree, found


def arguments(setup, root, *settings):
    options, serve = (part.split() for part in SETUPS[setup].split(" -- "))
    return ["--sglang", root, "--no-shrink", "--skip-fit", *options, "--", NO_NETS, *settings, *serve]


def watch_setups(root, out, jobs):
    """Leaves a file for each setup, with the guards that acted in it."""
    due = [name for name in SETUPS if kept_checks.Check(name, [], out).verdict != "pass"]
    if not due:
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = changed_copy(
            root, Path(folder), {path: guards.watched(tree, found) for path, tree, found in sources(root)}
        )
        Path(folder, "site").mkdir()
        Path(folder, "site/sitecustomize.py").write_text(guards.WATCHER)
        path = os.pathsep.join([f"{folder}/site", *filter(None, [os.getenv("PYTHONPATH")])])
        checks = []
        for name in due:
            (acted := out.resolve() / f"{name}.acted").write_text("")
            settings = f"PYTHONPATH={path}", f"GUARDS_THAT_ACTED={acted}"
            checks.append(kept_checks.Check(name, arguments(name, copy, *settings), out))
        kept_checks.run(checks, jobs)


def outcome(report, baseline):
    if report["verdict"] == "fault":
        return "caught" if report["faults"][0]["where"] else "caught, not placed"
    if report["verdict"] != "pass":
        return report["verdict"]

    def cautions(each):
        return {(one["kind"], one["kernel"]) for one in each["warnings"] + each["unproven"]}

    return "passed with a warning" if cautions(report) - cautions(baseline) else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sglang", default="0.5.21")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--only", nargs="+", metavar="GUARD", help="run just these")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("build/mutants"))
    options = parser.parse_args()
    root, out = releases.locate(options.sglang), options.out
    out.mkdir(parents=True, exist_ok=True)
    watch_setups(root, out, options.jobs)
    baselines = {name: kept_checks.Check(name, [], out).report() for name in SETUPS}
    if failed := [name for name, report in baselines.items() if report["verdict"] != "pass"]:
        parser.error(f"with every guard in place, these do not pass: {', '.join(failed)}")
    acted = {name: (out / f"{name}.acted").read_text().split() for name in SETUPS}
    acting = {
        guard: setups
        for _, _, found in sources(root)
        for guard in found
        if (setups := [name for name in SETUPS if guard.name in acted[name]])
    }
    drawn = sorted(acting, key=lambda guard: guard.lot)[: options.count]
    harmless = json.loads(HARMLESS.read_text("utf-8"))

    def report(guard, setup):
        return kept_checks.Check(f"{guard.name} {setup}", [], out).report()

    def setups_for(guard):
        """One is enough for a guard that has been read and found harmless."""
        return acting[guard][: 1 if guard.name in harmless else None]

    def try_without(guard):
        for setup in setups_for(guard):
            if report(guard, setup)["verdict"] == "not run":
                with tempfile.TemporaryDirectory() as folder:
                    text = guards.without(guard, (root / "sglang" / guard.path).read_text("utf-8"))
                    copy = changed_copy(root, Path(folder), {guard.path: text})
                    kept_checks.Check(f"{guard.name} {setup}", arguments(setup, copy), out).run(False)
            if report(guard, setup)["verdict"] == "fault":
                return

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(try_without, (each for each in drawn if each.name in (options.only or [each.name]))))

    rows = []
    for guard in sorted(drawn, key=lambda guard: (guard.path, guard.node.lineno)):
        results = {setup: outcome(report(guard, setup), baselines[setup]) for setup in setups_for(guard)}
        setup = min(results, key=lambda setup: OUTCOMES.index(results[setup]))
        if results[setup].startswith("passed") and guard.name in harmless:
            rows.append([guard.name, guard.kind, ", ".join(results), "harmless", harmless[guard.name]])
        else:
            place = "".join(each["where"] for each in report(guard, setup).get("faults", ())[:1])
            rows.append([guard.name, guard.kind, setup, results[setup], place])
    table = kept_checks.markdown(["Guard", "Kind", "Setup", "Outcome", "Found at, or why harmless"], rows)
    (out / "table.md").write_text(f"{table}\n", "utf-8")
    counts = Counter(row[3] for row in rows)
    print(f"{table}\n\n{len(drawn)} of {len(acting)} guards that act: {dict(counts)}")
    print(
        f"Caught and placed: {counts['caught']} of the {len(rows) - counts['harmless']} that are not harmless"
    )
    return int(any(row[3].startswith("passed") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
