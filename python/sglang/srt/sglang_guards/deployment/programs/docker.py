"""What `docker run` and `docker exec` start in their container. Podman and nerdctl take the same words."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...common.errors import BadInput
from .. import env_files, unknowns
from ..place import Place

PROGRAMS = ("docker", "podman", "nerdctl", "nvidia-docker")
_NOT_CONTAINERS = ("compose", "network", "volume", "buildx", "context", "secret", "config", "manifest")
# All other options take a value.
_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|no-healthcheck"
    r"|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|replace|rmi|no-hosts|env-host|help)"
)
_LONG_NAMES = {"-e": "--env", "-v": "--volume", "-w": "--workdir"}


def command(words: list[str], place: Place) -> tuple[list[str], Place] | None:
    """`words` follow the program's name. None for its other subcommands."""
    action = next((at for at, word in enumerate(words[:4]) if word in ("run", "create", "exec")), None)
    if "compose" in words[:1] and "up" in words:
        place.remark("`docker compose` is not followed: give its file with --from")
    if action is None or set(words[:action]) & set(_NOT_CONTAINERS):
        return None
    options, rest = _options(words[action + 1 :])
    if not rest:
        raise BadInput(f"{place.source}: `docker {words[action]}` names no image; is a backslash missing?")
    target, *inner = rest
    folder = next(reversed(options["--workdir"]), None)
    if words[action] == "exec":
        inside = place.containers.get(target) or place.in_container(None, {}, None)
        inside = replace(inside, source=place.source, corrections=place.corrections, depth=place.depth)
        inside = replace(inside, files=replace(inside.files, folder=folder or inside.files.folder))
    else:
        mounts = _mounts(options)
        inside = place.in_container(
            target, {at: Path(place.files.folder, each) for at, each in mounts}, folder
        )
        inside = replace(inside, files=replace(inside.files, texts=_written(mounts, place)))
    inside = inside.setting(_settings(options, place))
    place.containers.update(dict.fromkeys(options["--name"], inside))
    return [*filter(None, options["--entrypoint"][-1:]), *inner], inside


def _options(words: list[str]) -> tuple[defaultdict[str, list[str]], list[str]]:
    options, rest = defaultdict[str, list[str]](list), list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if _SWITCHES.fullmatch(word):
            continue
        if word.startswith("--"):
            name, equals, value = word.partition("=")
        else:  # Switches may lead, and the value may be attached: -ite A=1, -eA=1.
            letters = word[1:].lstrip("ditPq")
            name, equals, value = f"-{letters[:1]}", letters[1:2], letters[1:].removeprefix("=")
        options[_LONG_NAMES.get(name, name)].append(value if equals or not rest else rest.pop(0))
    return options, rest


def _settings(options: defaultdict[str, list[str]], place: Place) -> dict[str, str]:
    settings: dict[str, str] = {}
    for path in options["--env-file"]:
        if (text := place.files.text(path)) is None:
            place.remark(f"what {path} sets is not known, as that file is not here")
        settings |= env_files.of_docker(text or "", place.environment)
    for entry in options["--env"]:
        # Such as `-e "$(program)"`, which may set anything.
        settings |= {entry: ""} if "=" not in entry and unknowns.markers_in(entry) else {}
    return settings | env_files.assignments(options["--env"], place.environment)


def _mounts(options: defaultdict[str, list[str]]) -> list[tuple[str, str]]:
    """Each target with its source."""
    pairs = [(parts[1], parts[0]) for each in options["--volume"] if len(parts := each.split(":")) > 1]
    for mount in options["--mount"]:
        fields = dict(re.findall(r"(\w+)=([^,]*)", mount))
        target = fields.get("target") or fields.get("destination") or fields.get("dst")
        pairs.append((target or "", fields.get("source") or fields.get("src") or ""))
    return [(target, source) for target, source in pairs if target and source.startswith(("/", "."))]


def _written(mounts: list[tuple[str, str]], place: Place) -> dict[str, str]:
    """The files that the script has written, where the container sees them."""
    return {
        str(Path(target, Path(path).relative_to(folder))): text
        for target, source in mounts
        for path, text in place.files.texts.items()
        if Path(path).is_relative_to(folder := Path(place.files.folder, source))
    }
