"""Fails if modules import each other in a circle, and names the imports that make it.

It checks the top modules of every Rust crate in the workspace, and all the modules of the Python package.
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
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

#: The engine's top modules, lowest first, as `docs/architecture.md` lists them.
ENGINE_LAYERS = ["error", "observe", "exec", "data", "compute", "step", "ops", "driver", "api"]

#: For each module, the modules that it imports, each with the first place where it does.
Imports = dict[str, dict[str, str]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""", re.DOTALL | re.VERBOSE
)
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


def rust_imports(source: Path) -> Imports:
    """Finds the imports between the top modules of the crate whose code is in `source`."""
    root = next(file for file in (source / "lib.rs", source / "main.rs") if file.exists())
    root_code = rust_code(root)
    modules = re.findall(r"\bmod (\w+);", root_code)

    # A name that the root re-exports belongs to the module that it comes from.
    owners = {module: module for module in modules}
    for use in re.finditer(r"\buse (?:(?:self|crate)::)?", root_code):
        # `use crate::{a::b}` starts with a brace, which `use_tree` recognises by the `::` before it.
        for path in use_tree(root_code, use.end()):
            if path and path[0] in modules:
                owners.setdefault(path[-1], path[0])

    imports: Imports = {module: {} for module in modules}
    for file in sorted(source.rglob("*.rs")):
        parts = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        if parts[0] not in modules or parts[-1] == "tests":
            continue
        code = rust_code(file)
        to_root = rf"\bcrate::|(?<!::)\b(?:super::){{{len(parts)}}}"
        for found in re.finditer(to_root, code):
            line = code.count("\n", 0, found.start()) + 1
            for path in use_tree(code, found.end()):
                if path and (owner := owners.get(path[0], parts[0])) != parts[0]:
                    imports[parts[0]].setdefault(owner, f"{file.relative_to(ROOT)}:{line}: {'::'.join(path)}")
    return imports


def python_imports(package: Path) -> Imports:
    """Finds the imports between a package's modules, those inside functions included."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted(package.rglob("*.py"))
    }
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
            for name in names:
                if name in files and name != module:
                    imports[module].setdefault(name, f"{file.relative_to(ROOT)}:{node.lineno}: {name}")
    return imports


def imported_module(folder: Path, base: str, name: str) -> str:
    """Returns the module that `from base import name` depends on, which is `name` itself if that is a module."""
    path = folder.joinpath(*base.split("."), name)
    is_module = path.is_dir() or any(path.with_suffix(suffix).exists() for suffix in (".py", ".pyi"))
    return f"{base}.{name}" if is_module else base


def circle(imports: Imports) -> list[str]:
    """Describes the imports of one circle, if there is any."""
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        # Each module in the error's list is imported by the next.
        pairs = itertools.pairwise(reversed(error.args[1]))
        return [f"{module} imports {other} at {imports[module][other]}" for module, other in pairs]
    return []


def upward(imports: Imports, layers: list[str]) -> list[str]:
    """Describes the imports that go from a lower layer to a higher one, and the modules that are in no layer."""
    if unplaced := sorted(imports.keys() - set(layers)):
        return [f"{module} is in no layer" for module in unplaced]
    return [
        f"{module} imports {other} at {place}"
        for module, others in imports.items()
        for other, place in others.items()
        if layers.index(other) > layers.index(module)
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

    problems = {f"{name} has a circle": circle(imports) for name, imports in graphs.items()}
    problems["engine/src breaks the order of its layers"] = upward(graphs["engine/src"], ENGINE_LAYERS)
    problems["the engine reaches files without storage"] = file_calls(ROOT / "engine/src")
    for headline, lines in problems.items():
        if lines:
            print(f"{headline}:", *lines, sep="\n  ", file=sys.stderr)
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
