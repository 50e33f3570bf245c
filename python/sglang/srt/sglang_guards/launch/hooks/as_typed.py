"""Has SGLang's own parser judge the command as it was typed, before it parses the one that the check runs."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from ...inventory import hooked
from ...trace import hooking
from .setup import Setup

# Beside the trace: the words of each option, from the check, and what the parser said against them.
_OPTIONS, _REFUSALS = "as-typed.json", "refusals.json"


class _Verdict(Exception):
    """Its argument is the parser's complaint, or None."""


def submit(setup: Setup, options: list[list[str]]) -> None:
    Path(setup.trace_dir).with_name(_OPTIONS).write_text(json.dumps(options))


def refusals(setup: Setup) -> list[str]:
    file = Path(setup.trace_dir).with_name(_REFUSALS)
    return list(json.loads(file.read_text())) if file.exists() else []


def install() -> None:
    hooking.wrap(hooked.PARSE_ARGUMENTS, _judge_first)


def _judge_first(prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    trace = Path(Setup.from_environment().trace_dir)
    options: list[list[str]] = json.loads(trace.with_name(_OPTIONS).read_text())
    if first := _complaint(prepare, [word for words in options for word in words]):
        # The parser stops at the first, and each try would cost the user another start.
        others = (_complaint(prepare, ["--model-path", "MODEL", *words]) for words in options)
        found = [first, *(each for each in others if each and each.startswith("argument "))]
        trace.with_name(_REFUSALS).write_text(json.dumps(list(dict.fromkeys(found))))
        raise SystemExit(2)
    return prepare(*args, **kwargs)


def _complaint(prepare: Callable[[list[str]], object], words: list[str]) -> str | None:
    """Goes no further than parsing: what follows would look for the real model and the real ports."""
    parse = argparse.ArgumentParser.parse_args

    def refuse(_: object, message: str) -> NoReturn:
        raise _Verdict(message)

    def only_parse(parser: argparse.ArgumentParser, given: list[str]) -> NoReturn:
        parse(parser, given)
        raise _Verdict(None)

    with mock.patch.multiple(argparse.ArgumentParser, error=refuse, parse_args=only_parse):
        try:
            prepare(words)
        except _Verdict as verdict:
            return verdict.args[0] and str(verdict.args[0])
        except (ValueError, TypeError, KeyError) as error:
            return str(error)
    return None
