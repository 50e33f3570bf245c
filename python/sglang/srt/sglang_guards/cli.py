"""The `sglang-guards` command."""

import argparse
import itertools
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .check.report import files
from .common import gpus, releases, streams
from .common.errors import BadInput, CommandError, CouldNotTell, described
from .common.text import printable, without_secrets
from .common.versions import NEWEST
from .deployment.secrets import in_words
from .launch.model.presets import PRESETS
from .launch.options import Options

_EXIT_HELP = "Exit status: 0 pass, 1 fault found, 2 bad input, 3 could not tell."
_SGLANG_HELP = f"a release to download, or a checkout (default: the installed SGLang, else {NEWEST})"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # The value of a flag that was cut short may be a key.
        raise BadInput(re.sub(r"^(ambiguous option: [^=\s]+)=.*(?= could match)", r"\1", message))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from .plugin.manifest import version

        print(f"{parser.prog} {version()}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    ours, serve_args = words[:split], words[split + 1 :]
    secrets = in_words(ours, os.environ) | in_words(serve_args, {})
    with streams.guarded():
        try:
            return _run(ours, serve_args, secrets)
        except CommandError as error:
            line = " ".join(filter(None, map(str.strip, str(error).splitlines())))
            _complain([f"sglang-guards: {line}"], secrets)
            return error.exit_status
        except (OSError, MemoryError) as error:
            _complain([f"sglang-guards: {described(error)}"], secrets)
            return CouldNotTell.exit_status
        except Exception:
            # Python's own exit status for this would read as "fault found".
            _complain(traceback.format_exc().splitlines(), secrets)
            return CouldNotTell.exit_status
        except KeyboardInterrupt:
            print("\nsglang-guards: interrupted", file=sys.stderr)
            return 128 + signal.SIGINT


def _run(words: list[str], serve_args: list[str], secrets: set[str]) -> int:
    if words[:1] == ["check"] and not {"-h", "--help", "--list"} & set(words):
        files.remove_old_results(words[1:])
    parsed, unknown = _parser().parse_known_args(words)
    if unknown or (serve_args and parsed.run is not _check):
        hint = "; the server's arguments go after --" if parsed.run is _check else ""
        raise BadInput(f"unrecognized arguments: {_without_values(unknown or serve_args)}{hint}")
    parsed.serve_args, parsed.secrets = serve_args, secrets
    return int(parsed.run(parsed))


def _without_values(words: list[str]) -> str:
    """The flags, and the stray words before them. What follows a mistyped flag may be a key."""
    strays = itertools.takewhile(lambda word: not word.startswith("-"), words)
    flags = (re.match(r"--[\w-]*|-[\w-]*?key|-\w?", word) for word in words)
    return " ".join([*strays, *(flag[0] for flag in flags if flag)])


def _complain(lines: list[str], secrets: set[str]) -> None:
    for line in lines:
        print(without_secrets(printable(line), secrets), file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sglang-guards", description="Keeps SGLang's idle DP-attention ranks alive.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    status = commands.add_parser("status", help="list each patch with its state and reason")
    status.set_defaults(run=_status)
    _add_sglang(status)
    status.add_argument("--json", action="store_true", help="print JSON")
    status.add_argument(
        "--verify", action="store_true", help="settle each state by running the patch's probe in simulation"
    )

    check = commands.add_parser(
        "check",
        help="start a server and drive its ranks through being idle",
        usage="%(prog)s [options] [-- SERVE_ARGS]",
        description="SERVE_ARGS are the arguments of your `sglang serve` command, or the whole command."
        " With --from, they are added to each server's.",
        epilog=_EXIT_HELP,
    )
    check.set_defaults(run=_check)
    check.add_argument(
        "--from",
        dest="sources",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a shell or Slurm script, a Compose file, Kubernetes resources or an srt-slurm recipe, whose"
        " servers to check; may be repeated",
    )
    check.add_argument("--list", action="store_true", help="print the servers as JSON, and start nothing")
    check.add_argument(
        "--sglang",
        action="append",
        default=[],
        metavar="RELEASE|DIR",
        help=f"{_SGLANG_HELP}; repeat it to compare",
    )
    check.add_argument(
        "--on",
        default="sim",
        metavar="sim|gpu|URL",
        help="simulated GPUs (the default), this machine's real ones, or a server that is already running."
        " The requests can bring down a running server that lacks the patches.",
    )
    check.add_argument("--api-key", metavar="KEY", help="the running server's (or set SGLANG_GUARDS_API_KEY)")
    check.add_argument(
        "--reference",
        metavar="URL|none",
        help="a second running server with the same weights and no DP attention, whose logprobs the first"
        " must match (its key: SGLANG_GUARDS_REFERENCE_API_KEY). --on gpu starts one, unless this is none.",
    )
    check.add_argument("--node", type=int, metavar="RANK", help="start only this one of the --nnodes nodes")
    check.add_argument(
        "--tolerance",
        type=_positive,
        metavar="NATS",
        help="how far one prompt's logprobs may differ between ranks and loads, where values are real"
        " (default: from the noise that the run measures)",
    )
    check.add_argument("--gpu", metavar="|".join(gpus.GPUS), help="the GPU to simulate (default: h200)")
    check.add_argument(
        "--preset", metavar="NAME", help=f"a built-in model, if none is given: {', '.join(PRESETS)}"
    )
    check.add_argument("--all-layers", action="store_true", help="run every layer, not one of each kind")
    check.add_argument(
        "--skip-fit", action="store_true", help="leave unjudged whether the whole model fits these GPUs"
    )
    check.add_argument("--all-graphs", action="store_true", help="simulate every CUDA graph size")
    check.add_argument(
        "--exact",
        action="store_true",
        help="exit 2 if your command would not start as typed, and 3 if one of its features did not run",
    )
    check.add_argument("--seed", type=int, default=0, metavar="N", help="of the random traffic (default: 0)")
    check.add_argument(
        "--thorough", type=_positive, default=0, metavar="SECONDS", help="send random traffic for this long"
    )
    check.add_argument(
        "--replay", type=Path, metavar="REPORT", help="send only the requests that made that report's fault"
    )
    check.add_argument(
        "--confirm", action="store_true", help="prove a patch that is named, by running again with it alone"
    )
    check.add_argument(
        "--no-shrink",
        action="store_true",
        help="after a fault, start no server to find the fewest requests or to try the newest release",
    )
    check.add_argument(
        "--all-faults",
        action="store_true",
        help="after a fault, switch on its patch or leave out its scenario, and go on",
    )
    check.add_argument(
        "--known",
        type=Path,
        metavar="REPORT",
        help="go on as --all-faults does, and fail only on a new fault",
    )
    check.add_argument("--stock", action="store_true", help="leave the patches out")
    check.add_argument("--regress", metavar="sinkhorn", help="take upstream's own early-out out, in memory")
    check.add_argument("--report", type=Path, metavar="FILE", help="write the report as JSON")
    check.add_argument("--junit", type=Path, metavar="FILE", help="write the report as JUnit XML")
    check.add_argument("--markdown", type=Path, metavar="FILE", help="write the report for an upstream issue")
    check.add_argument(
        "--verbose", action="store_true", help="also print whole stacks, each scenario and every note"
    )
    check.add_argument("--logs", type=Path, metavar="DIR", help="keep the server's log and trace there")
    check.add_argument(
        "--timeout",
        type=_positive,
        default=600,
        metavar="SECONDS",
        help="give up when the server has shown no progress for this long (default: 600)",
    )

    explain = commands.add_parser(
        "explain",
        help="find the error that killed a server in its log, and the patch that mends it",
        epilog="Exit status: 0 a known fault, 2 bad input, 3 not known.",
    )
    explain.set_defaults(run=_explain)
    explain.add_argument(
        "log", nargs="?", default="-", metavar="LOG", help="a file (default: standard input)"
    )

    branch = commands.add_parser(
        "branch",
        help="write the patches as commits on a new branch of an SGLang checkout",
        description="Branches from HEAD, and leaves the working tree, index and current branch as they are.",
    )
    branch.set_defaults(run=_branch)
    branch.add_argument("checkout", type=Path, metavar="CHECKOUT", help="a git checkout of SGLang")
    branch.add_argument("--name", metavar="BRANCH", help="the new branch (default: sglang-guards-VERSION)")
    branch.add_argument("--out", type=Path, metavar="DIR", help="also write the series and a pull request")
    branch.add_argument("--split", action="store_true", help="make one branch for each patch, each from HEAD")
    branch.add_argument(
        "--verify", action="store_true", help="run each commit's test before and after it, on a simulated GPU"
    )
    for option, text in (("--only", "write only these"), ("--skip", "leave out these")):
        branch.add_argument(
            option, action="append", default=[], metavar="NAMES", help=f"{text} patches or groups: a,b"
        )
    branch.add_argument(
        "--report",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a check report for the pull request to quote; may be repeated",
    )
    return parser


def _add_sglang(command: argparse.ArgumentParser) -> None:
    command.add_argument("--sglang", metavar="RELEASE|DIR", help=_SGLANG_HELP)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _status(parsed: Any) -> int:
    from .status import command

    return command.run(releases.locate_or_newest(parsed.sglang), parsed.json, parsed.verify)


def _explain(parsed: Any) -> int:
    from .explain import command

    return command.run(parsed.log)


def _branch(parsed: Any) -> int:
    from .branch import command

    return command.run(
        parsed.checkout,
        name=parsed.name,
        out=parsed.out,
        only=parsed.only,
        skip=parsed.skip,
        reports=parsed.report,
        split=parsed.split,
        verify=parsed.verify,
    )


def _check(parsed: Any) -> int:
    from .check import command

    named = tuple(dict.fromkeys(parsed.sglang))
    parsed.sglang, parsed.compared = next(iter(named), None), named if named[1:] else ()
    options = Options(
        **{name: value for name, value in vars(parsed).items() if name in Options.__annotations__}
    )
    if parsed.list:
        return command.list_servers(options, parsed.secrets)
    results = files.Results(parsed.report, parsed.junit, parsed.markdown)
    return command.run(options, results, parsed.secrets, parsed.verbose)
