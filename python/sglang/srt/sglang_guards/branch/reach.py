"""Follows imports through a package, down to the top-level definitions that are really used."""

import ast
import importlib.util
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from . import code_text

OURS = "_ours"
"""The package's name in the text that goes in and comes out."""
# Any other decorator may register its function somewhere.
_PLAIN_DECORATOR = re.compile(r"functools\.|contextlib\.|(dataclasses\.)?dataclass\b")
_EVERYTHING = "*"


class Reach:
    def __init__(self, root: Path, prepare: Callable[[str], str]) -> None:
        """`prepare` changes each module's text before it is followed."""
        self._root, self._prepare = root, prepare
        self._modules: dict[Path, _Module] = {}
        self._data: set[Path] = set()

    def follow(self, text: str) -> None:
        """Takes in all that this code imports from `OURS`."""
        for node in _our_imports(ast.parse(self.spelled(text))):
            file, name = self._origin(node)
            self._use(file, name or _EVERYTHING)

    def files(self) -> dict[str, str]:
        """By path in the package. An `__init__.py` comes only for a name that it defines itself."""
        texts = {file: file.read_text("utf-8") for file in self._data}
        texts |= {file: module.used_text() for file, module in self._modules.items()}
        return {file.relative_to(self._root).as_posix(): texts[file] for file in sorted(texts)}

    def spelled(self, text: str, package: str = "") -> str:
        """With each import of ours in full, one name to a statement, and from the module that defines it.

        A module of ours has a `package`. In any other, a relative import is not of ours.
        """
        new = {}
        for node in _our_imports(ast.parse(text), relative=bool(package)):
            module = _absolute(node, package)
            lines = (
                f"from {self._definer(module, each.name)} import {ast.unparse(each)}" for each in node.names
            )
            new[node] = f"\n{' ' * node.col_offset}".join(lines)
        return code_text.replaced(text, new)

    def _file(self, module: str) -> Path | None:
        path = self._root.joinpath(*module.split(".")[1:])
        return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)

    def _definer(self, module: str, name: str) -> str:
        """Looks through a package that only passes the name on."""
        file = self._file(module)
        if file and file.name == "__init__.py" and not self._file(f"{module}.{name}"):
            for node in _our_imports(ast.parse(file.read_text("utf-8")), relative=True):
                if any(each.name == name == (each.asname or name) for each in node.names):
                    return self._definer(_absolute(node, module), name)
        return module

    def _origin(self, node: ast.ImportFrom) -> tuple[Path, str | None]:
        """The file, and the name in it unless the module itself is imported."""
        (alias,) = node.names
        if file := self._file(f"{node.module}.{alias.name}"):
            return file, None
        file = self._file(node.module or "")
        assert file, f"there is no module {node.module}"
        return file, alias.name

    def _use(self, file: Path, name: str | None) -> None:
        if (module := self._modules.get(file)) is None:
            package = ".".join((OURS, *file.parent.relative_to(self._root).parts))
            text = self.spelled(self._prepare(file.read_text("utf-8")), package)
            module = self._modules[file] = _Module(text)
        for statement in module.take(name):
            for target, used in self._uses(statement, file, module):
                self._use(target, used)

    def _uses(self, statement: ast.stmt, file: Path, module: "_Module") -> Iterator[tuple[Path, str | None]]:
        origins = {_bound(node): self._origin(node) for node in module.imports}
        submodules = {bound: target for bound, (target, name) in origins.items() if name is None}
        asked = {node.value: node.attr for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        yield from map(self._origin, _our_imports(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                yield file, node.id
                if node.id in submodules:
                    yield submodules[node.id], asked.get(node, _EVERYTHING)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from self._named_by(node.value, file)

    def _named_by(self, string: str, file: Path) -> Iterator[tuple[Path, str]]:
        """A string may name a definition, a file to start or read, or a module for `import_module`."""
        if string.isidentifier():
            yield file, string
        elif re.fullmatch(r"[\w.-]{1,99}", string):
            sibling = file.parent / (f"{string[1:]}.py" if string.startswith(".") else string)
            if sibling.is_file() and sibling.suffix == ".py":
                yield sibling, _EVERYTHING
            elif sibling.is_file():
                self._data.add(sibling)


class _Module:
    def __init__(self, text: str) -> None:
        self._text, tree = text, ast.parse(text)
        self.imports = _our_imports(tree)
        lines = text.split("\n")
        # An import that is marked as unused is there for its effect.
        self._unused: dict[ast.stmt, set[str]] = {
            node: set() if "# noqa: F401" in lines[node.lineno - 1] else _defines(node) for node in tree.body
        }
        for node, following in itertools.pairwise(tree.body):
            if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
                self._unused[following] = self._unused[node]  # A variable's docstring.

    def take(self, name: str | None) -> list[ast.stmt]:
        """The statements, not taken before, that define this name or that run for their effect."""
        found = [node for node, names in self._unused.items() if not names or name in {*names, _EVERYTHING}]
        for node in found:
            del self._unused[node]
        return found

    def used_text(self) -> str:
        return code_text.without(self._text, self._unused)


def moved(text: str, home: Callable[[str], str]) -> str:
    """Spelled text that imports from where `home` puts each dotted name within the package."""
    new = {}
    for node in _our_imports(ast.parse(text)):
        module, _, name = home(f"{node.module}.{node.names[0].name}".removeprefix(f"{OURS}.")).rpartition(".")
        new[node] = f"from {module} import {name}" + f" as {_bound(node)}" * (name != _bound(node))
    return code_text.replaced(text, new)


def _our_imports(tree: ast.AST, relative: bool = False) -> list[ast.ImportFrom]:
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return [
        node for node in imports if (relative if node.level else f"{node.module}.".startswith(f"{OURS}."))
    ]


def _absolute(node: ast.ImportFrom, package: str) -> str:
    return importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def _bound(node: ast.ImportFrom) -> str:
    return node.names[0].asname or node.names[0].name


def _defines(node: ast.stmt) -> set[str]:
    """The names that a statement binds, provided that it does nothing else."""
    match node:
        case ast.FunctionDef() | ast.ClassDef() if not node.name.startswith("__"):
            if all(_PLAIN_DECORATOR.match(ast.unparse(each)) for each in node.decorator_list):
                return {node.name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            if not any(isinstance(each, ast.Call) for each in ast.walk(node)):
                return {name}
        case ast.ImportFrom() if _our_imports(node):
            return {_bound(node)}
    return set()
