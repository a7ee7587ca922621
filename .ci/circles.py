#!/usr/bin/env python3
"""Finds circles of `use` between the files of a crate: .ci/circles.py crates/NAME...

A file depends on the file that defines what one of its paths names, whether the path is in a `use` or in the code.
Re-exports are followed and are no dependency themselves. What is under `#[cfg(test)]` does not count.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<skip> //[^\n]* | /\*.*?\*/ | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*"
                | b?'(?:\\.[^']*|[^'\\])' )
        | \w+ | :: | \S""",
    re.DOTALL | re.VERBOSE,
)
TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]
DEFINERS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
Names = tuple[str, ...]


@dataclass(eq=False)
class Module:
    """A file, or a module written inside one."""

    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    imported: dict[str, Names] = field(default_factory=dict)
    globs: list[Names] = field(default_factory=list)
    paths: list[Names] = field(default_factory=list)


def tokens_of(text: str) -> list[str]:
    """
    >>> tokens_of('a::b("c::d", \\'"\\') // e::f')
    ['a', '::', 'b', '(', ',', ')']
    """
    return [match[0] for match in TOKEN.finditer(text) if not match["skip"]]


def end_of_item(tokens: list[str], start: int) -> int:
    """The index after the item, field or statement that begins at `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in "([{") - (tokens[at] in ")]}")
        if depth < 0:
            return at
        if depth == 0 and tokens[at] in ";}":
            return at + 1
    return len(tokens)


def leaves(tree: list[str]) -> Iterator[tuple[str, Names]]:
    """The names that a `use` brings in, each with its path.

    >>> list(leaves(tokens_of("a::{self, b as c, d::*};")))
    [('a', ('a',)), ('c', ('a', 'b')), ('*', ('a', 'd'))]
    """
    prefixes: list[Names] = [()]
    path: Names = ()
    name = None
    for before, token in zip(["", *tree], tree):
        if token == "{":
            prefixes.append(path)
        elif token in ",};":
            if name and before != "{":
                yield name, path
            if token == "}":
                prefixes.pop()
            name, path = None, prefixes[-1]
        elif before == "as" or token == "*":
            name = token
        elif token == "self" and path:
            name = path[-1]
        elif token not in ("::", "as"):
            name, path = token, (*path, token)


def parse(module: Module, tokens: list[str], folder: Path) -> Iterator[Module]:
    """Fills in `module`, whose children's files are in `folder`, and yields it with all that is below it."""
    yield module
    at = depth = 0
    while at < len(tokens):
        token, following = tokens[at], "".join(tokens[at + 1 : at + 2])
        end = at + 1
        if tokens[at : at + len(TEST_ONLY)] == TEST_ONLY:
            end = end_of_item(tokens, at)
        elif token == "mod":
            end = end_of_item(tokens, at)
            file, body = module.file, tokens[at + 3 : end - 1]
            if tokens[at + 2] == ";":
                file = folder / f"{following}.rs"
                file = file if file.exists() else folder / following / "mod.rs"
                body = tokens_of(file.read_text())
            module.children[following] = Module(file, module)
            yield from parse(module.children[following], body, folder / following)
        elif token == "use" and following != "<":
            end = tokens.index(";", at) + 1
            is_reexport = at > 0 and tokens[at - 1] in ("pub", ")")
            for name, path in leaves(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path)
                else:
                    module.imported[name] = path
                if not is_reexport:
                    module.paths.append(path)
        elif token.isidentifier():
            if token in DEFINERS and depth == 0:
                module.defined.add(following)
            while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                end += 2
            path = tuple(tokens[at:end:2])
            # A bare name may be an item that this file both re-exports and uses.
            is_named = len(path) > 1 or token[0].isupper() or following == "("
            if is_named and tokens[at - 1] not in (".", "::", "fn", "pub"):
                module.paths.append(path)
        else:
            depth += (token == "{") - (token == "}")
        at = end


def look_up(module: Module, name: str, asked: frozenset[tuple[Module, str]]) -> tuple[Module, bool] | None:
    """Where `name` in `module` is defined, and whether it is that module itself."""
    if (module, name) in asked:
        return None
    asked |= {(module, name)}
    if name == "crate":
        return look_up(module.parent, name, asked) if module.parent else (module, True)
    if name in ("self", "super"):
        return (module.parent or module if name == "super" else module), True
    if name in module.children:
        return module.children[name], True
    if name in module.defined:
        return module, False
    if name in module.imported:
        return resolve(module, module.imported[name], asked)
    for glob in module.globs:
        source = resolve(module, glob, asked)
        if source and source[1] and (found := look_up(source[0], name, asked)):
            return found
    return None


def resolve(module: Module, path: Names, asked: frozenset[tuple[Module, str]]) -> tuple[Module, bool] | None:
    """Like `look_up`, for a path. What another crate defines gives `None`."""
    found = look_up(module, path[0], asked)
    for name in path[1:]:
        if not found or not found[1]:
            break
        here = found[0]
        is_foreign = name in here.imported or name in ("self", "super")
        # What no item explains was defined by a macro.
        found = look_up(here, name, asked) or (None if is_foreign else (here, False))
    return found


def dependencies(root: Path) -> dict[Path, dict[Path, str]]:
    """For each file of the crate, the other files that it needs, each with one path that shows it."""
    graph: dict[Path, dict[Path, str]] = {}
    for module in list(parse(Module(root, None), tokens_of(root.read_text()), root.parent)):
        needs = graph.setdefault(module.file, {})
        for path in module.paths:
            found = resolve(module, path, frozenset())
            if found and not found[1] and found[0].file != module.file:
                needs.setdefault(found[0].file, "::".join(path))
    return graph


def circles(graph: dict[Path, dict[Path, str]]) -> set[frozenset[Path]]:
    """The groups of files in which each leads to every other."""
    reach = {file: set(needs) for file, needs in graph.items()}
    for middle in graph:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    return {frozenset(other for other in reach[file] if file in reach[other]) for file in graph if file in reach[file]}


def main(crates: list[str]) -> int:
    """Prints every circle, and returns the exit status."""
    status = 0
    for crate in crates:
        roots = [root for name in ("lib.rs", "main.rs") if (root := Path(crate, "src", name)).exists()]
        if not roots:
            sys.exit(f"{crate} is no crate")
        for graph in map(dependencies, roots):
            for circle in sorted(circles(graph), key=min):
                status = 1
                print(f"{crate}: a circle of {len(circle)} files")
                for file in sorted(circle):
                    for other in sorted(circle & graph[file].keys()):
                        print(f"  {file} -> {other} ({graph[file][other]})")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
