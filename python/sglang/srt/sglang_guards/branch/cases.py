"""Turns a probe into test methods, each with only what its own target needs."""

import ast
import textwrap
from collections.abc import Iterator, Sequence

from . import assertions, code_text


def methods(probe_text: str, targets: Sequence[str], subject: str) -> list[str]:
    """One for each target if the probe is a loop over them, and otherwise one in all."""
    module = ast.parse(probe_text)
    probe = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "probe")
    lines = probe_text.split("\n")
    *imports, loop = probe.body
    match loop:
        case ast.For(target=ast.Name(id="target"), iter=ast.Name(id="targets")):
            head = [f"    {ast.unparse(node)}" for node in imports]
            body = textwrap.dedent("\n".join(lines[loop.lineno : loop.end_lineno]))
            bodies = {
                name: "\n".join([*head, textwrap.indent(_for_target(body, target, probe_text), "    ")])
                for name, target in _named(targets).items()
            }
        case _:
            given = [f"    targets = {list(targets)}"] if "targets" in code_text.names(probe) else []
            bodies = {subject: "\n".join([*given, *lines[probe.lineno : probe.end_lineno]])}
    return [assertions.as_methods(f"def test_{name}(self):\n{body}") for name, body in bodies.items()]


def _named(targets: Sequence[str]) -> dict[str, str]:
    """Each target by its function's name, with its package's in front if that one is taken."""
    named: dict[str, str] = {}
    for target in targets:
        module, _, function = target.partition(":")
        name = "_".join(part.strip("_") for part in function.lower().split("."))
        parts = module.split(".")[:-1]
        while name in named:
            name = f"{parts.pop()}_{name}"
        named[name] = target
    return named


def _for_target(body: str, target: str, probe_text: str) -> str:
    """The loop's body, with its choices made and its look-ups done."""
    body = "\n".join(_chosen(ast.parse(body).body, body.split("\n"), target, 0))
    rows = {
        node: row
        for node in ast.walk(ast.parse(body))
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "target"
        if (row := _row(probe_text, ast.unparse(node.value), target))
    }
    body = code_text.replaced(body, rows)
    uses = [node for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name) and node.id == "target"]
    return f"target = {target!r}\n{body}" if uses else body


def _chosen(block: Sequence[ast.stmt], lines: Sequence[str], target: str, row: int) -> Iterator[str]:
    """Of an `if` that asks about the target alone, only the branch that it takes."""
    for node in block:
        if isinstance(node, ast.If) and code_text.names(node.test) == {"target"}:
            holds = eval(ast.unparse(node.test), {"target": target})
            row = (node.test if holds else node.body[-1]).end_lineno or 0
            yield from _chosen(node.body if holds else node.orelse, lines, target, row)
        else:
            comments = [line for line in lines[row : node.lineno - 1] if line.lstrip().startswith("#")]
            yield textwrap.dedent("\n".join([*comments, *lines[node.lineno - 1 : node.end_lineno]]))
        row = node.end_lineno or 0


def _row(probe_text: str, table: str, target: str) -> str | None:
    """From a table of the probe's whose keys are targets, in full or without their packages."""
    for node in ast.parse(probe_text).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == table:
            for rows in (each for each in ast.walk(node) if isinstance(each, ast.Dict)):
                for key, value in zip(rows.keys, rows.values, strict=True):
                    if isinstance(key, ast.Constant) and f".{target}".endswith(f".{key.value!s}"):
                        return ast.unparse(value)
    return None
