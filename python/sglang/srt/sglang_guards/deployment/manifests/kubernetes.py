"""The containers of Kubernetes resources, with the variables and files that each would get."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...common.errors import BadInput
from .. import unknowns
from ..place import Place
from ..programs import command
from ..server import Server
from . import pods
from .pods import Container, Pod, Variable
from .shapes import convert

ConfigMaps = Mapping[str, Mapping[str, str]]
_REFERENCE = re.compile(r"\$(\$|\(([\w.-]+)\))")
_PLACEHOLDER = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")
_MOST_CHARACTERS = 1 << 20


def resources(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, dict) and document.keys() & {"kind", "apiVersion"}:
            items = document.get("items")
            yield from resources(items) if isinstance(items, list) else [document]


def config_maps(documents: list[Any]) -> dict[str, dict[str, str]]:
    return {
        _name(each): convert(each.get("data") or {}, dict[str, str], f"ConfigMap {_name(each)}")
        for each in resources(documents)
        if each.get("kind") == "ConfigMap"
    }


def servers(resource: dict[str, Any], maps: ConfigMaps, place: Place) -> Iterator[Server]:
    kind = resource.get("kind", "resource")
    start = Pod(f"{place.source}, {kind} {_name(resource)}".strip(), _name(resource))
    for pod in pods.find(resource, start):
        for container in pod.containers:
            source = f"{pod.source}, container {container.name}" if pod.containers[1:] else pod.source
            yield from _servers_of(container, pod, maps, replace(place, source=source))


def _name(resource: dict[str, Any]) -> str:
    metadata = resource.get("metadata")
    return str(metadata.get("name", "")) if isinstance(metadata, dict) else ""


def _servers_of(container: Container, pod: Pod, maps: ConfigMaps, place: Place) -> list[Server]:
    remarks: list[str] = []  # They matter only if this container turns out to be a server.
    inside = place.in_container(container.image and _rendered(container.image), {}, container.working_dir)
    inside = replace(inside, files=replace(inside.files, texts=dict(_files(container, pod, maps))))
    inside = replace(inside, nodes=pod.size or 1) if pod.adds_nodes else inside
    supplied = _supplied(pod)
    variables: dict[str, str] = {}
    for whole in container.env_from:
        if reference := whole.config_map_ref:
            variables |= {whole.prefix + key: each for key, each in maps.get(reference.name, {}).items()}
            remarks += [reference.name] * (reference.name not in maps)
    for variable in (*pod.env, *container.env):
        variables[variable.name] = _value(variable, supplied | variables, pod, maps, place)
    words = [_expanded(word, supplied | variables, place) for word in (*container.command, *container.args)]
    if container.args and not container.command and " " in words[0].strip():
        words = ["bash", "-c", " ".join(words)]  # Dynamo's default, and an SGLang image's.
    elif not any(map(_SHELL.fullmatch, words)):
        # Only a shell would expand these.
        words = [
            _REFERENCE.sub(lambda at: unknowns.marker(at[0]) if at[2] else at[0], each) for each in words
        ]
        words = list(map(_rendered, words))
    found = command.in_container(words, inside.supplying(supplied).setting(variables))
    for name in remarks if found else ():
        place.remark(f"what the ConfigMap {name} sets is not known: give its file with --from too")
    return found


def _supplied(pod: Pod) -> dict[str, str]:
    if pod.index is None:
        return {}
    if pod.size is None:
        return {"HOSTNAME": f"{pod.name}-{pod.index}"}
    leader = unknowns.marker("$(LWS_LEADER_ADDRESS)")
    return {"LWS_GROUP_SIZE": str(pod.size), "LWS_WORKER_INDEX": str(pod.index), "LWS_LEADER_ADDRESS": leader}


def _value(variable: Variable, known: Mapping[str, str], pod: Pod, maps: ConfigMaps, place: Place) -> str:
    if not (source := variable.value_from):
        return _rendered(_expanded(variable.value, known, place))
    if (key := source.config_map_key_ref) and key.key in maps.get(key.name, {}):
        return maps[key.name][key.key]
    path = source.field_ref.field_path if source.field_ref else ""
    if pod.index is not None and re.search(r"(worker|pod|component)-index", path):
        return str(pod.index)
    if pod.size is not None and path.endswith("/size']"):
        return str(pod.size)
    if path == "metadata.name" and "HOSTNAME" in known:
        return known["HOSTNAME"]
    return unknowns.marker(f"$({variable.name})")


def _expanded(text: str, known: Mapping[str, str], place: Place) -> str:
    """As the kubelet does it: `$$` is a dollar, and a name that is not known stays as it is."""
    sizes = (len(known.get(name, "")) for _, name in _REFERENCE.findall(text))
    if sum(sizes) > _MOST_CHARACTERS:
        raise BadInput(f"{place.source}: a value grows to over {_MOST_CHARACTERS} characters")
    return _REFERENCE.sub(lambda at: known.get(at[2], at[0]) if at[2] else "$", text)


def _rendered(text: str) -> str:
    """Kubernetes leaves `${NAME}` as it is, so it is there for envsubst."""
    return _PLACEHOLDER.sub(lambda at: os.environ.get(at[1], unknowns.marker(at[0])), text)


def _files(container: Container, pod: Pod, maps: ConfigMaps) -> Iterator[tuple[str, str]]:
    volumes = {volume.name: volume.config_map for volume in pod.volumes if volume.config_map}
    for mount in container.volume_mounts:
        if volume := volumes.get(mount.name):
            data = maps.get(volume.name, {})
            named = {item.path: data[item.key] for item in volume.items if item.key in data} or data
            for name, text in named.items():
                if mount.sub_path in ("", name):
                    yield (
                        os.path.normpath(os.path.join(mount.mount_path, "" if mount.sub_path else name)),
                        text,
                    )
