"""Finds import circles between the Rust files of each crate in a Cargo workspace.

File A depends on file B when A names an item that B defines, in a `use` or in an inline path. Re-exports are followed
to the file with the definition. `mod x;` and `pub use` are not dependencies in themselves.

The script reads tokens, not types, so it does not see that a method call reaches an `impl` block in another file.
"""

import argparse
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The segments of a path such as `crate::recipe::Recipe`.
RustPath = tuple[str, ...]
# For each file, the files that it depends on, each with the names of the items that it takes from there.
Graph = dict[Path, dict[Path, set[str]]]

TOKEN = re.compile(
    r"""
      (?P<skipped> \s+ | //[^\n]* )
    | (?P<literal>
          [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
        | [bc]?"(?:\\.|[^"\\])*"
        | b?'(?:\\.[^']*|[^'\\])'
      )
    | '\w+ | (?:r\#)?\w+ | :: | /\* | \.\. | .
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
OPENING = {"(", "[", "{"}
CLOSING = {")", "]", "}"}
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
# Where Cargo looks for a package's targets, besides the paths in its manifest.
DEFAULT_ROOTS = ["build.rs", "src/lib.rs", "src/main.rs"] + [
    f"{folder}/{name}" for folder in ("src/bin", "tests", "examples", "benches") for name in ("*.rs", "*/main.rs")
]


@dataclass(eq=False)
class Module:
    """A file, or a `mod name { ... }` block inside one."""

    file: Path
    # The folder that holds the files of its child modules.
    folder: Path
    parent: "Module | None" = None
    children: dict[str, "Module"] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    macros: set[str] = field(default_factory=set)
    # The names passed to macros at the top level. Such a macro may define them.
    macro_arguments: set[str] = field(default_factory=set)
    imports: dict[str, list[RustPath]] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    named_paths: set[RustPath] = field(default_factory=set)
    called_macros: set[str] = field(default_factory=set)

    def ancestors(self) -> list["Module"]:
        """This module first, and the crate's root last."""
        return [self, *(self.parent.ancestors() if self.parent else [])]


@dataclass(frozen=True)
class Item:
    file: Path
    name: str


def tokenize(source: str) -> list[str]:
    """Drops comments and white space. A string stays one token, so nothing inside it looks like a name."""
    tokens = []
    position = 0
    while match := TOKEN.match(source, position):
        position = match.end()
        if match.group() == "/*":
            position = end_of_block_comment(source, position)
        elif not match.group("skipped"):
            tokens.append(match.group())
    return tokens


def end_of_block_comment(source: str, start: int) -> int:
    depth = 1
    for mark in COMMENT_MARK.finditer(source, start):
        depth += 1 if mark.group() == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(source)


class Parser:
    """Reads one file's definitions, imports and paths into its modules."""

    def __init__(self, file: Path, modules: list[Module]) -> None:
        self.tokens = tokenize(file.read_text(encoding="utf-8"))
        self.position = 0
        # Every module of the crate. The parser adds those that it meets.
        self.modules = modules
        # The value of a `#[path = "..."]` that waits for its `mod`.
        self.path_attribute: str | None = None

    def peek(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def take(self) -> str:
        token = self.peek()
        self.position += 1
        return token

    def read_module(self, module: Module) -> None:
        """Reads to the end of the file, or to the brace that closes an inline module."""
        self.modules.append(module)
        depth = 0
        in_top_level_macro = False
        while token := self.peek():
            if token in OPENING:
                if depth == 0:
                    in_top_level_macro = self.peek(-1) == "!" and self.peek(-2).isidentifier()
                depth += 1
                self.take()
            elif token in CLOSING:
                depth -= 1
                self.take()
                if depth < 0:
                    return
            elif token == "use" and self.peek(1) != "<":
                self.read_use(module)
            elif token == "mod" and self.peek(1).isidentifier():
                self.read_child(module)
            elif token == "path" and self.peek(-2) == "#" and self.peek(1) == "=":
                self.path_attribute = self.peek(2).strip('"')
                self.take()
            elif token == "macro_rules":
                module.macros.add(self.peek(2))
                self.position += 3
            elif token.isidentifier():
                if depth == 0 and self.peek(-1) in ITEM_KEYWORDS:
                    module.items.add(token)
                if depth == 1 and in_top_level_macro:
                    module.macro_arguments.add(token)
                self.read_inline_path(module)
            else:
                self.take()

    def read_child(self, parent: Module) -> None:
        self.take()
        name = self.take()
        is_inline = self.take() == "{"
        explicit_path = self.path_attribute
        self.path_attribute = None

        folder = parent.folder / name
        if is_inline:
            file = parent.file
        elif explicit_path:
            file = (parent.file.parent / explicit_path).resolve()
            folder = file.parent
        elif (folder / "mod.rs").exists():
            file = folder / "mod.rs"
        else:
            file = parent.folder / f"{name}.rs"

        child = Module(file, folder, parent)
        parent.children[name] = child
        parser = self if is_inline else Parser(file, self.modules)
        parser.read_module(child)

    def read_use(self, module: Module) -> None:
        # The `)` is the end of `pub(crate)` or `pub(super)`.
        is_reexport = self.peek(-1) in ("pub", ")")
        self.take()
        for path, name in self.read_use_tree(()):
            if name == "*":
                module.globs.append(path)
                continue
            module.imports.setdefault(name, []).append(path)
            if not is_reexport:
                module.named_paths.add(path)

    def read_use_tree(self, prefix: RustPath) -> Iterator[tuple[RustPath, str]]:
        """Yields each imported path with the name that it gets, which is `*` for a glob."""
        token = self.take()
        if token == "*":
            yield prefix, "*"
        elif token == "{":
            while self.peek() not in ("}", ""):
                yield from self.read_use_tree(prefix)
                if self.peek() == ",":
                    self.take()
            self.take()
        elif token in ("$", "::"):
            yield from self.read_use_tree(prefix)
        elif self.peek() == "::":
            self.take()
            yield from self.read_use_tree((*prefix, token))
        else:
            path = prefix if token == "self" and prefix else (*prefix, token)
            name = path[-1]
            if self.peek() == "as":
                self.take()
                name = self.take()
            yield path, name

    def read_inline_path(self, module: Module) -> None:
        before = self.peek(-1)
        path = [self.take()]
        while self.peek() == "::" and self.peek(1).isidentifier():
            self.take()
            path.append(self.take())
        after = self.peek()

        is_member_or_definition = before in (".", "::", "fn")
        if is_member_or_definition:
            return
        if len(path) == 1 and after == "!" and self.peek(1) in OPENING:
            module.called_macros.add(path[0])
        # A lower-case word that stands alone is taken for a variable or a field, unless it is called.
        if len(path) > 1 or path[0][0].isupper() or after in ("(", "::"):
            module.named_paths.add(tuple(path))


class Resolver:
    """Follows one path through modules, imports and globs to what it names. Other crates' items give nothing."""

    def __init__(self, trust_macro_arguments: bool) -> None:
        self.trust_macro_arguments = trust_macro_arguments
        # Globs may lead in a circle, so a lookup that is under way is not started again.
        self.under_way: set[tuple[Module, str]] = set()

    def resolve(self, module: Module, path: RustPath) -> list[Module | Item]:
        found: list[Module | Item] = [module]
        for segment in path:
            scopes = [each for each in found if isinstance(each, Module)]
            if not scopes:
                # The rest of the path names a variant or an associated item.
                return [each for each in found if isinstance(each, Item) and each.name[0].isupper()]
            found = [each for scope in scopes for each in self.look_up(scope, segment)]
        return found

    def look_up(self, module: Module, name: str) -> list[Module | Item]:
        if name == "crate":
            return [module.ancestors()[-1]]
        if name == "self":
            return [module]
        if name == "super":
            return [module.parent] if module.parent else []
        if (module, name) in self.under_way:
            return [module.children[name]] if name in module.children else []
        self.under_way.add((module, name))
        found = self.look_up_explicit(module, name)
        if not found and name not in module.imports:
            found = self.look_up_in_globs(module, name)
        self.under_way.remove((module, name))
        if not found and self.trust_macro_arguments and name in module.macro_arguments - module.imports.keys():
            return [Item(module.file, name)]
        return found

    def look_up_explicit(self, module: Module, name: str) -> list[Module | Item]:
        """One name can stand for several things, such as a module and a function."""
        found: list[Module | Item] = []
        if name in module.children:
            found.append(module.children[name])
        if name in module.items or name in module.macros:
            found.append(Item(module.file, name))
        for path in module.imports.get(name, []):
            found += self.resolve(module, path)
        return found

    def look_up_in_globs(self, module: Module, name: str) -> list[Module | Item]:
        # A glob's own path is not looked up through this module's globs.
        first_segments = {"crate", "self", "super", *module.children, *module.imports}
        for path in module.globs:
            if path[0] in first_segments and (found := self.resolve(module, (*path, name))):
                return found
        return []


def items_named_by(module: Module) -> Iterator[Item]:
    for path in module.named_paths:
        found = Resolver(trust_macro_arguments=False).resolve(module, path)
        if not found:
            found = Resolver(trust_macro_arguments=True).resolve(module, path)
        yield from (each for each in found if isinstance(each, Item))
    # A macro needs no import in the modules below the one that defines it.
    for name in module.called_macros:
        owners = [ancestor for ancestor in module.ancestors() if name in ancestor.macros]
        if owners:
            yield Item(owners[0].file, f"{name}!")


def dependency_graph(crate_root: Path) -> Graph:
    modules: list[Module] = []
    Parser(crate_root, modules).read_module(Module(crate_root, crate_root.parent))
    graph: Graph = {module.file: {} for module in modules}
    for module in modules:
        for item in items_named_by(module):
            if item.file != module.file:
                graph[module.file].setdefault(item.file, set()).add(item.name)
    return graph


def shortest_route(graph: Graph, start: Path, goal: Path) -> list[Path] | None:
    routes = deque([[start]])
    seen = {start}
    while routes:
        route = routes.popleft()
        if route[-1] == goal:
            return route
        for file in sorted(graph[route[-1]].keys() - seen):
            seen.add(file)
            routes.append([*route, file])
    return None


def circles_in(graph: Graph) -> list[tuple[Path, ...]]:
    """The shortest circle through each dependency that lies on one. Shorter circles come first."""
    circles = set()
    for file, dependencies in graph.items():
        for dependency in dependencies:
            if route := shortest_route(graph, dependency, file):
                first = route.index(min(route))
                circles.add((*route[first:], *route[:first]))
    return sorted(circles, key=lambda circle: (len(circle), circle))


def crate_roots(workspace: Path) -> list[Path]:
    """The first file of every library, binary, test and example. Python 3.10 has no TOML parser, hence the patterns."""
    manifest = (workspace / "Cargo.toml").read_text(encoding="utf-8")
    members = re.search(r"^members\s*=\s*\[(.*?)\]", re.sub(r"#.*", "", manifest), re.MULTILINE | re.DOTALL)
    if not members:
        sys.exit(f"{workspace / 'Cargo.toml'} lists no workspace members")
    roots: set[Path] = set()
    for pattern in re.findall(r'"([^"]+)"', members.group(1)):
        for member_manifest in workspace.glob(f"{pattern}/Cargo.toml"):
            package = member_manifest.parent
            text = member_manifest.read_text(encoding="utf-8")
            roots.update(package / path for path in re.findall(r'^path\s*=\s*"(.+\.rs)"', text, re.MULTILINE))
            roots.update(root for default in DEFAULT_ROOTS for root in package.glob(default))
    return sorted({root.resolve() for root in roots})


def describe(circle: tuple[Path, ...], graph: Graph, workspace: Path) -> str:
    lines = [f"A circle of {len(circle)} files:"]
    for file, dependency in zip(circle, (*circle[1:], circle[0]), strict=True):
        names = ", ".join(sorted(graph[file][dependency]))
        lines.append(f"  {file.relative_to(workspace)} -> {dependency.relative_to(workspace)}: {names}")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "root", type=Path, nargs="?", default=Path("."), help="the folder with the workspace's manifest"
    )
    workspace = parser.parse_args().root.resolve()

    count = 0
    for crate_root in crate_roots(workspace):
        graph = dependency_graph(crate_root)
        for circle in circles_in(graph):
            print(describe(circle, graph, workspace))
            count += 1
    print(f"Import circles: {count}")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
