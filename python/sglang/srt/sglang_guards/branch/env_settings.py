"""Turns the plugin's environment variables into fields of SGLang's `envs`."""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..graphs import setting as graphs
from ..patching.pattern import Misplaced
from ..sdpa import setting as sdpa
from . import code_text

FILE = "srt/environ.py"


class Setting(NamedTuple):
    name: str
    in_plugin: str
    default: str | bool
    section: str
    """The heading in `Envs` that it goes under, if any."""
    comment: str


SETTINGS = (
    Setting(
        "SGLANG_SDPA_POLICY",
        sdpa.NAME,
        "auto",
        "Kernel selection",
        'Whether torch SDPA runs on cuDNN: "auto" (by GPU and workload), "cudnn" or "no-cudnn".',
    ),
    Setting(
        "SGLANG_DECODE_GRAPH_POLICY",
        graphs.NAME,
        "auto",
        "CUDA graphs",
        'When decode attention is kept out of the CUDA graph: "auto" (where its kernel is known to change'
        ' with length), "long-context" (wherever it might), "piecewise" (always), or "piecewise-above:N"'
        ' and "piecewise-below:N" (in steps whose longest request is on that side of N tokens).',
    ),
)
_ENVIRONMENTS = {"environment", "os.environ"}


def renamed(text: str) -> str:
    names = {each.in_plugin: each.name for each in SETTINGS}
    return re.sub(r"\bSGLANG_GUARDS_\w+", lambda match: names.get(match[0], match[0]), text)


def through_envs(text: str) -> str:
    """Each call that takes the environment and a variable's constant now asks `envs` instead."""
    text = renamed(text)
    tree = ast.parse(text)
    constants = dict(re.findall(r'(?m)^(\w+) = "(SGLANG_\w+)"$', text))
    reads: dict[ast.expr, str] = {}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        words = {ast.unparse(call.func).removesuffix(".get"), *map(ast.unparse, call.args)}
        if words & _ENVIRONMENTS and (named := words & constants.keys()):
            reads[call] = f"envs.{constants[named.pop()]}.get()"
    if not reads:
        return text
    lines = code_text.replaced(text, reads).split("\n")
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    lines.insert(imports[-1].end_lineno or 0, "from sglang.srt.environ import envs")
    return re.sub(r"\(environment(: [^=()]+ = os\.environ)?\)", "()", "\n".join(lines))


def read_in(modules: Iterable[str]) -> list[Setting]:
    text = "".join(modules)
    return [each for each in SETTINGS if f"envs.{each.name}." in text]


def declared(settings: Sequence[Setting], text: str) -> str:
    """SGLang's `environ.py` with these settings, each at the end of its section or else of the class."""
    for each in settings:
        kind = _class(text, "EnvBool" if isinstance(each.default, bool) else "EnvStr").name
        lines = [f"    # {each.comment}", f"    {each.name} = {kind}({each.default!r})"]
        text = _inserted(text, _end_of(each.section, text), lines)
    return text


def _class(text: str, name: str) -> ast.ClassDef:
    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef) and node.name == name:
            return node
    raise Misplaced(f"has no class {name} to declare a setting with")


def _end_of(section: str, text: str) -> int | None:
    fields = _class(text, "Envs").body
    found = section and re.search(rf"(?s)# =+\n +# {section}[^\n]*\n +# =+\n.*?\n +# ===", text)
    limit = text.count("\n", 0, found.end() if found else None)
    return [node for node in fields if node.lineno <= limit][-1].end_lineno


def _inserted(text: str, row: int | None, added: Sequence[str]) -> str:
    lines = text.split("\n")
    return "\n".join([*lines[:row], *added, *lines[row:]])
