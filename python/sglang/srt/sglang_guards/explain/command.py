"""Says what killed a server, and what to do about it."""

import re
import shlex
import sys
from pathlib import Path

from packaging.version import Version

from ..common import outgrown_buffers, terminal, versions
from ..common.blocks import Block, Code, Command, Heading, Paragraph, Row, Rows
from ..common.errors import BadInput, CouldNotTell
from ..common.text import without_secrets
from ..deployment import secrets
from ..deployment.server import by_flag
from ..patching.patch import Patch
from . import cure, log
from .tracebacks import Traceback

_LONGEST_ERROR, _PLACES = 1000, 4
# Of SGLang's logged arguments, those that decide what the ranks run, each with its value when not given.
_ARGUMENTS = {
    **dict.fromkeys(("model_path", "attention_backend", "speculative_algorithm"), "None"),
    **dict.fromkeys(("tp_size", "dp_size", "attn_dp_size", "ep_size", "pp_size", "nnodes"), "1"),
    **dict.fromkeys(("enable_dp_attention", "enable_dp_lm_head", "enable_two_batch_overlap"), "False"),
    **dict.fromkeys(
        ("speculative_num_steps", "speculative_eagle_topk", "speculative_num_draft_tokens"), "None"
    ),
    **dict.fromkeys(("kv_cache_dtype", "moe_runner_backend"), "auto"),
    "moe_a2a_backend": "none",
    "moe_dense_tp_size": "None",
    "disaggregation_mode": "null",
}


def run(file: str) -> int:
    if file == "-":
        found = log.read(sys.stdin.buffer)
    elif Path(file).is_dir() or not Path(file).exists():
        raise BadInput(f"{file} is not a file")
    else:
        with open(file, "rb") as stream:
            found = log.read(stream)
    if not found.error:
        raise CouldNotTell("the log holds no traceback, and no sign of a crash")
    release, carried = found.facts.get("release"), found.facts.get("patches", "").strip().split(", ")
    fitting = [each for each in cure.patches_for(found.error) if _may_lack(each, release, carried)]
    rows = _error(found.error, release)
    if len(fitting) == 1:
        title = Heading(f"A known fault: the patch {fitting[0].name} mends it", "good")
        terminal.show([title, Rows([*rows, *_mend(*fitting)])])
        return 0
    terminal.show(
        [Heading("This fault is not known", "warning"), Rows(rows), *_reproduce(found, bool(fitting))]
    )
    return CouldNotTell.exit_status


def _may_lack(patch: Patch, release: str | None, carried: list[str]) -> bool:
    is_fixed = release and patch.fixed_in and Version(release) >= Version(patch.fixed_in)
    return not is_fixed and patch.name not in carried


def _error(traceback: Traceback, release: str | None) -> list[Row]:
    # SGLang wraps some errors in one that quotes them.
    cause = next(
        link
        for link in traceback.chain
        if link.error.partition(": ")[2] in traceback.error or link is traceback
    )
    places = [
        f"{cure.in_sglang(path)}:{line} in {name}"
        for path, line, name in cause.frames
        if cure.in_sglang(path)
    ]
    places = places or [f"{path}:{line} in {name}" for path, line, name in cause.frames]
    error = _masked(cause.error[:_LONGEST_ERROR]) or "The log ends before this traceback's error."
    rows = [
        Row("Error", [error]),
        Row("At", [*map(Code, places[::-1][:_PLACES])]),
        Row("In the log", [", ".join(filter(None, (f"line {cause.line}", cause.rank)))]),
        Row("SGLang", [release or "The log does not say which release."]),
    ]
    if advice := outgrown_buffers.advice(cause.error):
        rows.append(Row("Note", [advice]))
    if log.is_echo(traceback):
        lost = "This only says that another process died or fell behind."
        rows.append(Row("Note", [f"{lost} Its error is in another log, or was cut off."]))
    return [row for row in rows if row.lines]


def _masked(text: str) -> str:
    return secrets.without_inline(without_secrets(text, secrets.in_words([text], {})))


def _mend(patch: Patch) -> list[Row]:
    upgrade = (
        f"SGLang {patch.fixed_in} is the first release with a fix of its own."
        if patch.fixed_in
        else f"No release up to {versions.NEWEST} has a fix of its own."
    )
    supported = f"{versions.OLDEST} to {versions.NEWEST}"
    rows = [
        Row("Cause", [patch.reason]),
        Row(
            "Next",
            [f"Install sglang-guards beside SGLang {supported}, and the server carries the patch.", upgrade],
        ),
    ]
    return rows


def _reproduce(found: log.Log, is_ambiguous: bool) -> list[Block]:
    release, serve = found.facts.get("release"), _serve_arguments(found.facts)
    is_supported = release and Version(release) >= Version(versions.OLDEST)
    sentences = {
        "More than one patch fits what the log shows.": is_ambiguous,
        "This check may reproduce it, with no GPU.": True,
        "Put your server's arguments in the place of ARGS.": not serve,
        "It has only the main arguments that SGLang logged.": serve and "command" not in found.facts,
        f"It takes SGLang {versions.OLDEST} or later.": release and not is_supported,
    }
    options = [
        *(["--sglang", str(release)] if is_supported else []),
        *([] if "patches" in found.facts else ["--stock"]),
    ]
    return [
        Paragraph(" ".join(sentence for sentence, holds in sentences.items() if holds)),
        Command(" ".join(["sglang-guards check", *options, "--", serve or "ARGS"])),
    ]


def _serve_arguments(facts: dict[str, str]) -> str:
    try:
        words = shlex.split(facts.get("command", "").removesuffix("\\"))
    except ValueError:
        words = []
    if words:
        return " ".join(secrets.show_option(flag, group) for flag, group in by_flag(words))
    facts.pop("command", None)
    for name, usual in _ARGUMENTS.items():
        found = re.search(rf"[({{ ]'?{name}(?:': |=)(?:'([^']*)'|(\w+))", facts.get("arguments", ""))
        if found and (value := found[1] or found[2]) not in (usual, "None", None):
            words += [f"--{name.replace('_', '-')}", *[secrets.without_inline(value)] * (value != "True")]
    return shlex.join(words)
