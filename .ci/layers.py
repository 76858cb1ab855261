"""Fails if modules import each other in a circle, and names the imports that make it.

It checks sibling modules at every depth, in each Rust crate of the workspace and in the Python package.
In the engine, it also checks that each layer imports only the layers before it, and that files are reached only
through storage.
"""

from __future__ import annotations

import ast
import graphlib
import itertools
import re
import sys
import tomllib
from collections.abc import Container, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

#: The engine's top modules, lowest first, as `docs/architecture.md` lists them.
ENGINE_LAYERS = ["error", "observe", "exec", "data", "compute", "step", "ops", "driver", "api"]

#: A module's path from the root of its crate or package.
Module = tuple[str, ...]

#: For each module, the modules that it imports, each with a place where it does.
Imports = dict[Module, dict[Module, str]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""", re.DOTALL | re.VERBOSE
)
PATH_START = re.compile(r"\buse\s+|(?<![:\w])(?<!use )(?=(?:super|crate)::)")
PATH_TOKEN = re.compile(r"\s*(\w+|::|\S)")


def rust_code(file: Path) -> str:
    """Returns a file's code with the same line numbers, but without comments, literals and unit tests."""
    code = COMMENT_OR_LITERAL.sub(lambda found: "\n" * found[0].count("\n"), file.read_text())
    return re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", code)[0]


def use_tree(code: str, start: int) -> Iterator[list[str]]:
    """Yields the paths in the tree that begins at `start`, such as `a::{b, c::d as e}`.

    An alias is yielded as its path's last segment.
    """
    prefixes: list[list[str]] = []
    path: list[str] = []
    for match in PATH_TOKEN.finditer(code, start):
        token = match[1]
        if token == "{" and code[: match.start(1)].rstrip().endswith("::"):
            prefixes.append(path)
        elif token in (",", "}") and prefixes:
            if path != prefixes[-1]:
                yield path
            path = prefixes[-1]
            if token == "}":
                prefixes.pop()
                if not prefixes:
                    return
                path = prefixes[-1]
        elif token.isidentifier() or token == "*":
            path = [*path, token]
        elif token != "::":
            yield path
            return


def module_of(file: Path, root: Path) -> Module:
    """Returns the module that a file under `root` holds. Some files stand for their folder."""
    parts = file.relative_to(root).with_suffix("").parts
    return parts[:-1] if file.name in ("lib.rs", "mod.rs", "__init__.py") else parts


def rust_imports(source: Path) -> Imports:
    """Finds the imports between the modules of the crate whose code is in `source`."""
    sources = (file for file in sorted(source.rglob("*.rs")) if file.stem not in ("tests", "main"))
    files = {module_of(file, source): file for file in sources}
    named = {module: dict(rust_paths(module, rust_code(file), files)) for module, file in files.items()}

    def owner(path: Module) -> Module:
        """Returns the module that defines what `path` names, following re-exports."""
        module = next(path[:depth] for depth in range(len(path), -1, -1) if path[:depth] in files)
        depth, name = len(module), path[len(module) :][:1]
        of_children = (other for other in named[module] if other[:depth] == module and other[: depth + 1] in files)
        return next((owner(other) for other in of_children if other[depth + 1 :] and other[-1:] == name), module)

    return {
        module: {owner(path): f"{file.relative_to(ROOT)}:{line}" for path, line in named[module].items()}
        for module, file in files.items()
    }


def rust_paths(module: Module, code: str, modules: Container[Module]) -> Iterator[tuple[Module, int]]:
    """Yields each path into the crate that a module's code names, from the crate's root, with its line."""
    for found in PATH_START.finditer(code):
        for path in use_tree(code, found.end()):
            if path[:1] == ["crate"]:
                whole = path[1:]
            elif path[:1] == ["self"]:
                whole = [*module, *path[1:]]
            elif ups := path.count("super"):
                whole = [*module[:-ups], *path[ups:]]
            elif path and (*module, path[0]) in modules:
                whole = [*module, *path]
            else:
                continue
            yield tuple(whole), code.count("\n", 0, found.start()) + 1


def python_imports(package: Path) -> Imports:
    """Finds the imports between a package's modules, those inside functions included."""
    files = {module_of(file, package.parent): file for file in sorted(package.rglob("*.py"))}
    imports: Imports = {module: {} for module in files}
    for module, file in files.items():
        folders = file.relative_to(package.parent).parts[:-1]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = folders[: len(folders) + 1 - node.level] if node.level else ()
                base = ".".join([*start, *filter(None, [node.module])])
                names = [imported_module(package.parent, base, alias.name) for alias in node.names]
            else:
                continue
            for other in (tuple(name.split(".")) for name in names):
                if other in files and other != module:
                    imports[module].setdefault(other, f"{file.relative_to(ROOT)}:{node.lineno}")
    return imports


def imported_module(folder: Path, base: str, name: str) -> str:
    """Returns the module that `from base import name` depends on, which is `name` itself if that is a module."""
    path = folder.joinpath(*base.split("."), name)
    is_module = path.is_dir() or any(path.with_suffix(suffix).exists() for suffix in (".py", ".pyi"))
    return f"{base}.{name}" if is_module else base


def between_siblings(imports: Imports) -> Imports:
    """Turns each import into one between two children of a parent. Those along a line of descent are left out."""
    siblings: Imports = {}
    for module, others in imports.items():
        for other, place in others.items():
            differences = (depth for depth, (a, b) in enumerate(zip(module, other, strict=False), 1) if a != b)
            if depth := next(differences, 0):
                siblings.setdefault(module[:depth], {}).setdefault(other[:depth], place)
    return siblings


def circle(imports: Imports) -> list[str]:
    """Describes the imports of one circle, if there is any."""
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        # Each module in the error's list is imported by the next.
        pairs = itertools.pairwise(reversed(error.args[1]))
        return [f"{imports[module][other]} imports {'/'.join(other)}" for module, other in pairs]
    return []


def upward(imports: Imports, layers: list[str]) -> list[str]:
    """Describes the imports that go from a lower layer to a higher one, and the modules that are in no layer."""
    if unplaced := sorted({top for module in imports for top in module[:1]} - set(layers)):
        return [f"{module} is in no layer" for module in unplaced]
    return [
        f"{place} imports {other[0]}"
        for module, others in imports.items()
        for other, place in others.items()
        if module and other and layers.index(other[0]) > layers.index(module[0])
    ]


def file_calls(source: Path) -> list[str]:
    """Names the files under `source` that use the standard library's file system, or its calls for one OS."""
    files = sorted(source.rglob("*.rs"))
    return [str(file.relative_to(ROOT)) for file in files if re.search(r"\b(fs|os)::", rust_code(file))]


def main() -> int:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    sources = [source for member in members if (source := ROOT / member / "src").is_dir()]
    graphs = {str(source.relative_to(ROOT)): rust_imports(source) for source in sources}
    graphs["python/spmill"] = python_imports(ROOT / "python/spmill")

    problems = {f"{name} has a circle": circle(between_siblings(imports)) for name, imports in graphs.items()}
    problems["python/spmill has a circle of files"] = circle(graphs["python/spmill"])
    problems["engine/src breaks the order of its layers"] = upward(graphs["engine/src"], ENGINE_LAYERS)
    problems["the engine reaches files without storage"] = file_calls(ROOT / "engine/src")
    for headline, lines in problems.items():
        if lines:
            print(f"{headline}:", *lines, sep="\n  ", file=sys.stderr)
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
