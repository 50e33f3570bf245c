"""How a fault showed, for the pull request of its fix: the error, the traceback, and how to see it again."""

import json
import re
from collections.abc import Iterator, Sequence

from ..check.report.record import Finding
from ..check.traffic.rounds import Prompt, Round
from ..common import shell_lines
from ..common.text import markdown_code, markdown_text, printable
from ..launch.step_override import StepOverride
from ..patching.patch import Fault
from .evidence import Run

_WIDTH = 100
_MOST_TOKENS = 64
_FRAME = re.compile(r"(.+):(\d+) in (.+)")
_SIMULATIONS_OWN = ("DeviceError", "OutOfRange")
_WITHOUT_REQUEST = {"startup": "as the server started", "warmup": "in the server's own warmup"}
_FORCED = {
    StepOverride.EAGER: "ran without a CUDA graph, as a batch does that is larger than the largest graph",
    StepOverride.STRETCH: "posed as steps on ever longer contexts",
    StepOverride.RETRACT: "found the KV cache full once, so that a request was retracted",
    StepOverride.NAN_PADDING: "had NaN in their pad rows",
    StepOverride.HUGE_PADDING: "had huge values in their pad rows",
}


def in_server(run: Run, finding: Finding) -> Iterator[str]:
    yield "### Symptom"
    seen = "" if finding in run.faults else ", the server stays up, but the check warns"
    yield f"Without this change, on {run.place}{seen}: {markdown_text(finding.message)}"
    if finding.stack:
        lines = [_FRAME.sub(r'File "sglang/\1", line \2, in \3', frame) for frame in reversed(finding.stack)]
        lines += [f"  {finding.source}"] if finding.source else []
        yield _traceback([f"  {line}" for line in lines], finding.message)
    if run.on == "sim" and finding.message.startswith(_SIMULATIONS_OWN):
        yield "That error is the simulation's. A real GPU may word it otherwise, or go on and raise none."
    if run.command:
        yield "### To reproduce"
        yield from _server(run)
        yield from _requests(run, finding)


def as_recorded(fault: Fault | None) -> Iterator[str]:
    """With no report at hand: what the patch knows a server's error by."""
    if not fault or not fault.error or fault.error.lstrip("^").startswith(_SIMULATIONS_OWN):
        return
    words = fault.error.removeprefix("^").replace(".*", "...")
    told = [] if re.search(r"[|\\()[*+?]", words) else [f"with {markdown_code(words)}"]
    places = [f"{markdown_code(name)} of {markdown_code(path)}" for path, name in fault.raised_in or ()]
    if told := told + ([f"in {', or '.join(places)}"] if places else []):
        yield "### Symptom"
        yield f"An unpatched server fails {' '.join(told)}."


def _traceback(lines: Sequence[str], error: str) -> str:
    return _fenced("text", ["Traceback (most recent call last):", *lines, error])


def _fenced(language: str, lines: Sequence[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _shell(commands: Sequence[str]) -> str:
    return _fenced("sh", [line for command in commands for line in shell_lines.wrap(command, _WIDTH)])


def _server(run: Run) -> Iterator[str]:
    check = _without_folders(run.command or "")
    if serve := _without_folders(run.serve_command or ""):
        has_model = re.search(r" --(model|config)", serve)
        yield _shell([serve if has_model else f"{serve} --model-path MODEL"])
        if not has_model:
            model = markdown_text(run.model_name)
            yield f"`MODEL` is the model's folder. The run had only its sizes, from {model}."
    yield f"The server was started by {markdown_code(check)}. Its notes, below, say what it changed."


def _without_folders(command: str) -> str:
    """A path on the user's machine means nothing in a pull request."""
    return re.sub(r"(?<![\w./:~-])/(?:[^\s/'\"]+/)+(?=[^\s/'\"])", "", command)


def _requests(run: Run, finding: Finding) -> Iterator[str]:
    if finding.scenario in _WITHOUT_REQUEST:
        yield f"No request was sent: this came {_WITHOUT_REQUEST[finding.scenario]}."
    elif run.reproducer and run.reproducer.rounds:
        last = run.reproducer.rounds[-1]
        fewest = (
            "the fewest that were found to fail" if run.reproducer.smallest else "the last before it failed"
        )
        yield f"These requests are {fewest}:"
        port = re.search(r" --port[ =](\d+)", run.serve_command or "")
        curls = [_curl(each, port[1] if port else "30000") for each in last.prompts]
        yield _fenced("sh", curls if len(curls) == 1 else [*(f"{curl} &" for curl in curls), "wait"])
        yield from _conditions(last)


def _curl(request: Prompt, port: str) -> str:
    sampling = {"max_new_tokens": request.new_tokens, "temperature": 0, "ignore_eos": True} | request.sampling
    is_long = len(request.tokens) > _MOST_TOKENS
    body: dict[str, object] = {"input_ids": "IDS" if is_long else request.tokens, "sampling_params": sampling}
    body |= {} if request.dp_rank is None else {"routed_dp_rank": request.dp_rank}
    body |= {"return_logprob": True} if request.logprobs or request.scored else {}
    body |= {"logprob_start_len": 0} if request.scored else {}
    text = json.dumps(body, separators=(",", ":")).replace("'", "\\u0027")
    text = text.replace('"IDS"', f"""['"$(yes 10 | head -n {len(request.tokens)} | paste -sd,)"']""", is_long)
    return f"curl 127.0.0.1:{port}/generate -H 'Content-Type: application/json' -d '{text}'"


def _conditions(last: Round) -> Iterator[str]:
    """What the run had that these commands do not give."""
    told = [
        f"The check saw to it that their steps {text}."
        for way, text in _FORCED.items()
        if way in last.override
    ]
    for number, each in enumerate(last.prompts, 1):
        told += [f"Request {number} was a chat with an image instead."] * each.image
        told += [f"Request {number} had other token ids."] * (len(each.tokens) > _MOST_TOKENS)
        told += [f"Request {number} arrived at step {each.arrives}."] * bool(each.arrives)
        told += [f"Request {number} was aborted at step {each.aborted}."] * (each.aborted is not None)
    yield from filter(None, [" ".join(told)])
