"""Corrects what a release would refuse in the user's command, as the user will have to."""

import difflib
import os
import re
import shlex
from dataclasses import dataclass

from ...common.errors import BadInput
from ...deployment import secrets
from . import renamed_flags
from .accepted_options import Declared
from .serve_args import OLD_DP_SPELLING, ServeArgs, as_words

Replacement = dict[str, list[str]]
# In SGLang's advice, options with plain or quoted values.
_OPTION = r"--[\w-]+(?: (?:'[^']*'|\w+))?"


@dataclass(frozen=True)
class Corrected:
    changes: list[str]
    # With those changes and no others, for a shell, and without its secrets.
    command: str

    def refusal(self) -> BadInput:
        reasons = "; ".join(self.changes)
        return BadInput(f"the command would not start as typed: {reasons}. Corrected, it is: {self.command}")


def apply(args: ServeArgs) -> Corrected:
    # If not even this was found, the source is laid out in a way that tells us nothing.
    readable = "--model-path" in args.declared.names
    steps = (_dp_attention, _short_forms, _flags, _values, _settings, _file_keys) if readable else ()
    changes = [change for step in steps for change in step(args)]
    return Corrected(changes, args.show())


def unknown_flags(args: ServeArgs) -> list[str]:
    return [flag for flag in args.options if flag not in args.declared.names]


def name_unknown(flags: list[str], declared: Declared) -> str:
    """Without their values, since a mistyped flag may carry a key."""
    named = []
    for flag in flags:
        meanings = declared.meanings(flag) or declared.names
        nearest = difflib.get_close_matches(flag.replace("_", "-"), meanings, n=1, cutoff=0.5)
        named.append(f"{flag} (nearest: {nearest[0]})" if nearest else flag)
    return f"unrecognized arguments: {', '.join(named)}" if flags else ""


def _dp_attention(args: ServeArgs) -> list[str]:
    flags = ("--dp-size", OLD_DP_SPELLING, "--attn-dp-size")
    if all(flag in args.declared.names or flag not in args.options for flag in flags):
        return []
    before = {flag: args.options[flag] for flag in flags if flag in args.options}
    args.respell_dp_attention()
    return [_change(_text(before), _text({f: args.options[f] for f in flags if f in args.options}))]


def _short_forms(args: ServeArgs) -> list[str]:
    """Those that the check understands, such as --pp, but that fit several of the release's options."""
    changes = []
    for flag, words in list(args.typed.items()):
        short = words[0].partition("=")[0]
        if short.startswith("--") and short != flag and len(args.declared.meanings(short)) > 1:
            del args.typed[flag]
            changes.append(_change(short, flag))
    return changes


def _flags(args: ServeArgs) -> list[str]:
    changes = []
    # A value that was typed goes before one that an old switch implies.
    for flag in sorted(unknown_flags(args), key=lambda flag: not args.options[flag]):
        if (new := _successor(flag, args)) is not None:
            new = {name: values for name, values in new.items() if name in args.declared.names}
            changes.append(_change(flag, _text(args.replace(flag, _with_current_values(new, args)))))
    return changes


def _successor(flag: str, args: ServeArgs) -> Replacement | None:
    """Empty if nothing took the flag's place, and None if it is not known to have existed."""
    values, declared = args.options[flag], args.declared
    if advice := declared.removed_flags.get(flag):
        for_this_value = re.search(rf"({_OPTION}) instead of {re.escape(' '.join([flag, *values]))}", advice)
        found = for_this_value or re.fullmatch(rf"use((?: {_OPTION})+)", advice)
        return _parse(found[1]) if found else {}
    # It may have been cut short, in the days when that fitted one option only.
    meanings = [flag] if flag in renamed_flags.FLAGS else declared.meanings(flag)
    meanings = meanings or sorted(name for name in renamed_flags.FLAGS if name.startswith(flag))
    if not meanings or not all(name.startswith(meanings[0]) for name in meanings):
        return None
    if (name := meanings[0]) in declared.removed_flags:
        return None
    if name in renamed_flags.SWITCHES:
        return _parse(renamed_flags.SWITCHES[name].format(tp=args.count("--tp-size")))
    spellings = next((group for group in renamed_flags.SYNONYMS if name in group), (name,))
    taken = [declared.names[each] for each in spellings if each in declared.names]
    return {taken[-1]: values} if taken else {}


def _values(args: ServeArgs) -> list[str]:
    changes = []
    for flag, values in list(args.options.items()):
        if (new := _with_current_values({flag: values}, args)) != {flag: values}:
            changes.append(_change(_text({flag: values}), _text(args.replace(flag, new))))
    return changes


def _with_current_values(options: Replacement, args: ServeArgs) -> Replacement:
    current: Replacement = {}
    for flag, values in options.items():
        value = " ".join(values)
        known = next((each for end, each in renamed_flags.VALUES.items() if flag.endswith(end)), {})
        if advice := args.declared.removed_values.get(flag, {}).get(value):
            for_prefill = re.search(r"(\w+) for prefill", advice) if "prefill" in flag else None
            current[flag] = [for_prefill[1] if for_prefill else advice.split()[0]]
            current |= _parse(" ".join(re.findall(_OPTION, advice)))
        elif value in known and value not in args.declared.choices.get(flag, [value]):
            current |= {flag: [new]} if (new := known[value]) else {}
        else:
            current[flag] = values
    return current


def _settings(args: ServeArgs) -> list[str]:
    changes = []
    for name, value in (os.environ | args.environment).items():
        if (advice := args.declared.removed_settings.get(name)) is None or name in args.unset:
            continue
        args.environment.pop(name, None)
        args.unset += [name] * (name in os.environ)
        new = ""
        if setting := re.fullmatch(r"use (\w+)", advice):
            args.environment.setdefault(new := setting[1], value)
        elif (option := re.match(f"pass ({_OPTION})", advice)) and value.lower() not in ("", "0", "false"):
            ((flag, values),) = _parse(option[1]).items()
            values = values or [value] * (not flag.startswith("--enable-"))
            new = _text(args.replace(name, {flag: values}))
        changes.append(_change(name, new))
    return changes


def _file_keys(args: ServeArgs) -> list[str]:
    """SGLang puts two dashes before each key of a --config file, and takes only plain options there."""
    changes = []
    for key, flag in args.file_keys.items():
        if flag not in args.declared.names:
            # One that is switched on has been dealt with as a flag.
            gone = flag in renamed_flags.FLAGS or flag in args.declared.removed_flags
            reason = "is left out" * (gone and flag not in args.given)
        elif flag in args.declared.not_in_files:
            reason = "has to be on the command line"
        else:
            misspelled = flag in args.given and args.declared.meanings(f"--{key}") != [flag]
            reason = f"becomes {flag[2:]}" * misspelled
        if reason:
            changes.append(f"the --config key {key} {reason}")
            args.keeps_file = False
    return changes


def _parse(text: str) -> Replacement:
    return {flag: values for flag, *values in map(shlex.split, re.findall(_OPTION, text))}


def _text(options: Replacement) -> str:
    return " ".join(secrets.show_option(flag, as_words(flag, values)) for flag, values in options.items())


def _change(old: str, new: str) -> str:
    return f"{old} becomes {new}" if new else f"{old} is left out"
