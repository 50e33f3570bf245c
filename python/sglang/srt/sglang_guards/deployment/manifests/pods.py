"""Finds the pods in any Kubernetes resource, with what its controller would tell each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from .shapes import convert


class Reference(msgspec.Struct, rename="camel"):
    name: str = ""
    key: str = ""
    field_path: str = ""


class Source(msgspec.Struct, rename="camel"):
    config_map_key_ref: Reference | None = None
    field_ref: Reference | None = None


class Variable(msgspec.Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: Source | None = None


class Variables(msgspec.Struct, rename="camel"):
    prefix: str = ""
    config_map_ref: Reference | None = None


class Mount(msgspec.Struct, rename="camel"):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class Container(msgspec.Struct, rename="camel"):
    name: str = ""
    image: str | None = None
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[Variables] = []
    working_dir: str | None = None
    volume_mounts: list[Mount] = []


class _Item(msgspec.Struct):
    key: str
    path: str


class _MapVolume(msgspec.Struct):
    name: str = ""
    items: list[_Item] = []


class Volume(msgspec.Struct, rename="camel"):
    name: str = ""
    config_map: _MapVolume | None = None


@dataclass(frozen=True)
class Pod:
    source: str
    name: str
    containers: list[Container] = field(default_factory=list)
    volumes: list[Volume] = field(default_factory=list)
    env: tuple[Variable, ...] = ()  # Dynamo's, for all of a service's containers.
    size: int | None = None  # How many pods make one server.
    index: int | None = None  # Its place among them, or its ordinal.
    adds_nodes: bool = False  # Dynamo's operator adds --nnodes by itself.


def find(part: Any, pod: Pod) -> Iterator[Pod]:
    if isinstance(part, list):
        for each in part:
            yield from find(each, pod)
    if not isinstance(part, dict):
        return
    if isinstance(part.get("envs"), list):
        pod = replace(pod, env=(*pod.env, *convert(part["envs"], list[Variable], pod.source)))
    if isinstance(nodes := part.get("multinode"), dict):
        pod = replace(pod, size=convert(nodes.get("nodeCount", 1), int, pod.source), adds_nodes=True)
    if "workerTemplate" in part:
        pod = replace(pod, size=convert(part.get("size") or 1, int, pod.source))
    listed = [*part["containers"]] if isinstance(part.get("containers"), list) else []
    # Custom resources give a container under keys of their own.
    listed += [
        part[key] for key in ("mainContainer", "container", "runner") if isinstance(part.get(key), dict)
    ]
    if listed:
        containers = convert(listed, list[Container], pod.source)
        volumes = convert(part.get("volumes") or [], list[Volume], pod.source)
        yield replace(pod, containers=containers, volumes=volumes)
        return
    for key, each in part.items():
        for inner in _pods_under(key, part, pod):
            yield from find(each, inner)


def _pods_under(key: Any, parent: dict[Any, Any], pod: Pod) -> list[Pod]:
    if key == "leaderTemplate":
        return [replace(pod, index=0)]
    if key == "workerTemplate":
        first = int("leaderTemplate" in parent)
        return [replace(pod, index=index) for index in range(first, min(pod.size or 1, 2))]
    if key == "template" and "serviceName" in parent:  # A StatefulSet's pods may differ by their ordinal.
        count = convert(parent.get("replicas") or 1, int, pod.source)
        return [replace(pod, index=index) for index in sorted({0, min(1, count - 1), count - 1})]
    if isinstance(parent[key], dict) and "extraPodSpec" in parent[key] and key != "spec":
        return [replace(pod, source=f"{pod.source}, service {key}")]
    return [] if key in ("metadata", "status") else [pod]
