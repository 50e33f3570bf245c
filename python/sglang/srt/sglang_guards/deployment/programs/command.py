"""The servers that one command starts, through whatever programs wrap it."""

import os
import re
from dataclasses import replace

from ...common.errors import BadInput
from .. import slurm, unknowns
from ..place import Place
from ..server import Server
from ..shell import scripts
from ..shell.run import Script
from . import docker, launchers

_SHELLS = ("bash", "sh", "dash", "ash", "zsh")
# These run the words that follow their own. After any other program, a file is not taken for a script to run.
_WRAPPERS = re.compile(
    r"env|exec|nohup|setsid|sudo|gosu|time|timeout|nice|ionice|chrt|taskset|numactl|stdbuf|unbuffer|flock|tini"
    r"|dumb-init|srun|sbatch|salloc|mpirun|mpiexec|apptainer|singularity|enroot|nsys|uvx?|conda|(micro)?mamba"
    r"|\w*entrypoint\.sh"
)
# These give one of their arguments to a shell.
_TAKES_TEXT = ("tmux", "screen", "su", "runuser", "sbatch", "flock", "script", "pdsh", "clush", "parallel")
# These only look for a server, or talk of one.
_ONLOOKERS = re.compile(
    r"pkill|pgrep|killall|[ef]?grep|ps|awk|sed|tee|which|echo|printf|logger|log(_\w+)?|info"
)
_SSH_TAKES_VALUE = re.compile(r"-\w*[BbcDEeFIiJLlmOopQRSWw]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELL_FILE = re.compile(r"\.(sh|bash|slurm|sbatch)$")
_SHEBANG = re.compile(r"\ufeff?#!.*\b(ba|da|z)?sh\b")


def servers(words: list[str], place: Place, given: str = "") -> list[Server]:
    """`given` is the command's standard input."""
    wrappers: list[str] = []
    is_wrapped = True
    for at, word in enumerate(words):
        name, rest = os.path.basename(word), words[at + 1 :]
        if length := launchers.length_at_start(words[at:]):
            args = words[at + length :]
            asks_for_help = {"-h", "--help"} & set(args)
            return [] if asks_for_help else [launchers.server(words[at : at + length], args, place)]
        if at == 0 and _ONLOOKERS.fullmatch(name):
            return []
        if name in _SHELLS and (is_wrapped or "-c" in rest[:3]):
            return _of_shell(word, rest, place, given)
        if name in docker.PROGRAMS:
            inner = docker.command(rest, place)
            return in_container(*inner, given) if inner else []
        if name == "ssh":
            return _of_ssh(rest, place.afresh(), given)
        if name == "srun":
            options = rest[: next((n for n, each in enumerate(rest) if _starts_program(each)), len(rest))]
            return [each for task in slurm.tasks(options, place) for each in servers(["exec", *rest], task)]
        if {"apptainer", "singularity"} & set(wrappers) and (inside := _after_apptainer_word(word, place)):
            place = inside
        elif assignment := _ASSIGNMENT.fullmatch(word):
            place = place.setting({assignment[1]: assignment[2]})
        elif not is_wrapped and name != "env":
            continue
        elif " " in word and set(wrappers) & set(_TAKES_TEXT):
            if found := _of_text(Script(re.sub(r"^--\w+=", "", word)), place):
                return found
        elif (script := _script_file(word, rest, place)) is not None:
            return scripts.servers(script, replace(place, source=word), servers)
        elif _WRAPPERS.fullmatch(name) or name in _TAKES_TEXT:
            wrappers.append(name)
            keeps = any(re.fullmatch(r"-\w*E\w*|--preserve-env.*", each) for each in rest[:3])
            place = place.afresh() if name == "sudo" and not keeps else place
        elif wrappers[-1:] == ["env"] and word.startswith("-"):
            place = _after_env_option(word, rest, place)
        else:
            is_wrapped = bool(wrappers)
            if _SHELL_FILE.search(word) and not word.startswith("-"):
                _remark_missing(word, place)
    if wrappers[-1:] == ["sbatch"] and given:
        return _of_text(Script(given), place)
    if unknowns.markers_in(words[0] if words else "") and "/" not in words[0]:
        place.remark(f"it runs what {words[0]} prints, which is not known")
    elif "sglang_router.launch_server" in words:
        place.remark(
            "the servers that sglang_router.launch_server starts are not followed: give one's command"
        )
    elif launchers.MENTION.search(" ".join([*words, given])):
        place.remark(f"what {os.path.basename(words[0])} does with SGLang's command is not followed")
    return []


def in_container(words: list[str], place: Place, given: str = "") -> list[Server]:
    """The words follow the image's entrypoint, which is not known unless they replace it."""
    is_sglang = "sglang" in (place.image or "").lower()
    if words and words[0].startswith("--") and is_sglang and any(w.startswith("--model") for w in words):
        place.remark("the image's entrypoint was taken to be `sglang serve`")
        words = ["sglang", "serve", *words]
    elif words[:1] == ["serve"] and is_sglang:
        words = ["sglang", *words]
    elif not words and re.search(r"(^|/)sglang(:|$)", place.image or ""):
        place.remark("what its image starts by itself is not known")
    elif words[:1] in (["-c"], ["-lc"]):
        words = ["bash", *words]
    return servers(words, place, given)


def _starts_program(word: str) -> bool:
    return (
        re.fullmatch(r"(.*/)?(python[\d.]*|sglang|(ba)?sh|docker|.*\.sh)", word) is not None
        and "=" not in word
    )


def _of_text(script: Script, place: Place) -> list[Server]:
    return scripts.servers(script, place, servers)


def _of_shell(shell: str, words: list[str], place: Place, given: str) -> list[Server]:
    letters, options, rest = "", [], list(words)
    while rest and re.fullmatch(r"[-+][\w-]*", rest[0]):
        if not (option := rest.pop(0)).startswith("--"):
            letters += option
            options += ["-o", rest.pop(0)] if option.endswith("o") and rest else []
    options += [f"-{letter}" for letter in "aefu" if letter in letters]
    if "c" in letters and rest:
        is_cut = any(word.startswith("--") for word in rest[1:]) and not re.search(r"\$\{?[@*\d]", rest[0])
        if is_cut and launchers.MENTION.search(" ".join(rest)):
            raise BadInput(
                f"{place.source}: `{shell} -c` runs one word, so the flags after it reach no server"
            )
        script = Script(rest[0], (rest[1:] or [shell])[0], tuple(rest[2:]))
    elif not rest or "s" in letters:
        script = Script(given, shell, tuple(rest))
    elif file := _script_file(rest[0], rest[1:], place, is_shell=True):
        script, place = file, replace(place, source=rest[0])
    else:
        _remark_missing(rest[0], place)
        return []
    return _of_text(replace(script, options=tuple(options)), place) if script.text.strip() else []


def _script_file(path: str, arguments: list[str], place: Place, is_shell: bool = False) -> Script | None:
    is_shell = is_shell or _SHELL_FILE.search(path) is not None
    file = place.files.locate(path) if place.files.written(path) is None else None
    if file and not is_shell:
        if "/" not in path or not (file.is_file() and os.access(file, os.R_OK | os.X_OK)):
            return None
        with file.open(encoding="utf-8", errors="replace") as opened:
            # A program of this machine may be a script too, and is none of the deployment's.
            if not _SHEBANG.match(opened.readline(200)) or "/bin/" in path or "/shims/" in path:
                return None
    if (text := place.files.text(path)) is None or not (is_shell or _SHEBANG.match(text)):
        return None
    return Script(text, path, tuple(arguments), file if place.files.mounts is None else None)


def _remark_missing(path: str, place: Place) -> None:
    place.remark(f"a server that {path} starts is not seen, as that file is not here")


def _of_ssh(words: list[str], place: Place, given: str) -> list[Server]:
    rest, has_host = list(words), False
    while rest and (rest[0].startswith("-") or not has_host):
        word = rest.pop(0)
        has_host |= not word.startswith("-")
        del rest[: bool(_SSH_TAKES_VALUE.fullmatch(word))]
    # The remote shell gets the words joined again, so they lose a level of quoting.
    text = " ".join(rest)
    if given and re.fullmatch(r"((ba)?sh( -\w+)*)?", text):
        text = given
    return _of_text(Script(text), place) if text else []


def _after_env_option(word: str, rest: list[str], place: Place) -> Place:
    if word in ("-", "-i", "--ignore-environment"):
        return place.afresh()
    unset = re.fullmatch(r"(?:-u|--unset=?)(.*)", word)
    name = unset and (unset[1] or next(iter(rest), ""))
    return replace(place, environment={key: each for key, each in place.environment.items() if key != name})


def _after_apptainer_word(word: str, place: Place) -> Place | None:
    """Its containers see this machine's files and settings."""
    if word.startswith("docker://") or word.endswith(".sif"):
        return replace(place, image=word)
    settings = word.removeprefix("--env=")
    return (
        place.setting(dict(re.findall(r"(\w+)=([^,]*)", settings))) if _ASSIGNMENT.match(settings) else None
    )
