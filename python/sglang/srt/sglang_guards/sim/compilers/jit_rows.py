"""Which arguments of a JIT kernel must have the same number of rows, read from the kernel's own source.

SGLang's kernels start with statements such as `TensorMatcher({N, 128}).verify(keys)`, and refuse tensors
that disagree on `N`. Only those statements count that every call runs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import gaps

# The parameters that share a first axis, each with its position.
Group = Mapping[str, int]
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MAY_SKIP_THE_REST = re.compile(r"\breturn\b|#\s*if")


def groups(source: str, entry: str) -> list[Group]:
    """`entry` is as SGLang names it to its compiler, such as `Store<128>::run`."""
    *owner, name = re.sub(r"<.*>|&", "", entry).split("::")
    source = _COMMENT.sub("", source)
    if owner:
        structs = [*_bodies(source, rf"\bstruct {re.escape(owner[-1])}\b[^;{{]*\{{")]
        source = "".join(body for _, body in structs) or source
    found = [*_bodies(source, rf"\b{re.escape(name)}\s*\(([^;{{()]*)\)\s*\{{")]
    if len(found) != 1:
        return []
    ((head, body),) = found
    parameters = re.findall(r"(\w+)\s*(?:,|$)", re.sub(r"<[^<>]*>|=[^,]*", "", head[1]).strip())
    by_size: dict[str, dict[str, int]] = defaultdict(dict)
    for statement in _statements(body):
        if _MAY_SKIP_THE_REST.search(statement):
            break
        size = re.match(r"\s*(?:host::)?TensorMatcher\(\{(\w+)[,}]", statement)
        if size and re.search(rf"\b{size[1]} = (host::)?SymbolicSize", body):
            for tensor in {*re.findall(r"\.verify\((\w+)\)", statement)} & {*parameters}:
                by_size[size[1]][tensor] = parameters.index(tensor)
    return [group for group in by_size.values() if len(group) > 1]


def check(kernel: str, alike: list[Group], args: Sequence[Any]) -> None:
    for group in alike:
        given = {name: args[place] for name, place in sorted(group.items()) if place < len(args)}
        rows = {name: len(each) for name, each in given.items() if torch.is_tensor(each) and each.dim()}
        if len({*rows.values()}) > 1:
            told = ", ".join(f"{name} has {count}" for name, count in rows.items())
            raise gaps.DeviceError(f"{kernel} refuses tensors with unequal numbers of rows: {told}")


def _bodies(source: str, head: str) -> Iterator[tuple[re.Match[str], str]]:
    """What stands between the brace that ends each match and its partner."""
    for match in re.finditer(head, source):
        depth = 1
        for brace in re.finditer("[{}]", source[match.end() :]):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                yield match, source[match.end() : match.end() + brace.start()]
                break


def _statements(body: str) -> Iterator[str]:
    """A block counts as one, with its head."""
    depth = start = 0
    for sign in re.finditer("[(){};]", body):
        depth += (sign[0] in "({") - (sign[0] in ")}")
        if not depth and sign[0] in "};":
            yield body[start : sign.end()]
            start = sign.end()
