"""Finds SGLang's own guards against idle, empty and padded batches by their form, and takes one out."""

import ast
import re
import zlib
from typing import NamedTuple

FOLDERS = (
    *(
        "srt/models",
        "srt/layers",
        "srt/model_executor",
        "srt/managers",
        "srt/speculative",
        "srt/batch_overlap",
    ),
    *("srt/mem_cache", "srt/sampling", "kernels/ops"),
)
ROW_COUNT = re.compile(r"(\.shape\[0\]|\.size\(0\)|\.numel\(\)|batch_size|num_tokens|\bbs)$")
REAL_COUNT = re.compile(r"\w*(real|raw|actual|original|non_padded|num_tokens|logical)\w*$")
FILLS = ("zero_", "fill_")


class Guard(NamedTuple):
    path: str
    function: str
    node: ast.AST
    kind: str
    instead: str

    @property
    def name(self):
        return f"{self.path}:{self.node.lineno}:{self.node.col_offset}"

    @property
    def lot(self):
        """An order that nobody chose."""
        return zlib.crc32(self.name.encode())


def find(path, tree):
    """Kernels are left out: a guard there does not run on the host."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    found = {}
    for function in (
        each for each in functions if not re.search("jit|prim_func", ast.unparse(each.decorator_list))
    ):
        for node in ast.walk(function):
            if form := _form(node, function.name):
                found[node] = Guard(path, function.name, node, *form)
    return list(found.values())


def _form(node, function):
    match node:
        case ast.Call(ast.Attribute(attr="is_idle"), []):
            return "idle test", "False"
        case ast.Compare(count, [ast.Eq() | ast.NotEq() | ast.Gt() as test], [ast.Constant(0)]):
            if ROW_COUNT.search(ast.unparse(count)):
                return "empty test", str(not isinstance(test, ast.Eq))
        case ast.Subscript(whole, ast.Slice(None, ast.expr() as count, None), ast.Load()):
            if REAL_COUNT.search(ast.unparse(count)):
                return "slice", ast.unparse(whole)
        case ast.Assign([ast.Subscript(_, ast.Slice(ast.expr(), None))], ast.Constant() | ast.UnaryOp()):
            return "pad fill", "pass"
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in FILLS:
            is_tail = isinstance(getattr(target, "slice", None), ast.Slice) and target.slice.lower is not None
            if is_tail or re.search("pad|dp_", function):
                return "pad fill", "pass"
    return None


def without(guard, text):
    """The file with that guard taken out. Every line keeps its number."""
    node, lines = guard.node, text.encode().split(b"\n")
    first, last = node.lineno - 1, node.end_lineno - 1
    breaks = "\n" * (last - first)
    new = f"pass{breaks}" if guard.instead == "pass" else f"({guard.instead}{breaks})"
    lines[first : last + 1] = [
        lines[first][: node.col_offset] + new.encode() + lines[last][node.end_col_offset :]
    ]
    return b"\n".join(lines).decode()


# Each guard of a watched file tells this whether it made a difference, and gets its value back.
WATCHER = """
import builtins, os
seen = set()
def note(name, value, acted):
    if name not in seen and acted(value):
        seen.add(name)
        with open(os.environ["GUARDS_THAT_ACTED"], "a") as file:
            file.write(name + "\\n")
    return value
builtins._guard = note
"""


def watched(tree, guards):
    """The file as text, with each guard reporting to WATCHER."""
    by_node = {guard.node: guard for guard in guards}

    def call(guard, value, acted):
        return ast.Call(
            ast.Name("_guard"), [ast.Constant(guard.name), value, ast.parse(acted).body[0].value], []
        )

    class Watch(ast.NodeTransformer):
        def visit(self, node):
            guard = by_node.get(node)
            self.generic_visit(node)
            if guard is None:
                return node
            if guard.kind == "pad fill":
                rows = node.targets[0] if isinstance(node, ast.Assign) else node.value.func.value
                return [
                    ast.Expr(call(guard, rows, "lambda rows: 0 not in getattr(rows, 'shape', [0])")),
                    node,
                ]
            if guard.kind == "slice":
                whole = ast.unparse(node.value)
                return call(guard, node, f"lambda part: hasattr(part, 'shape') and len(part) < len({whole})")
            return call(guard, node, f"lambda holds: type(holds) is bool and holds != {guard.instead}")

    return ast.unparse(ast.fix_missing_locations(Watch().visit(tree)))
