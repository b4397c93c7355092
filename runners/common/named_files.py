"""Finds, without running it, the files that a module's source reads and writes by fixed names.

A name is a glob pattern. One that is built on `__file__` starts with `BESIDE`.
"""

import ast
import glob
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, product
from pathlib import Path

BESIDE = "\1/"
"""Stands for the plugin's folder, so that a name means the same in a run's copy of it."""
DECLARATION = "DATA_FILES"
"""The variable in which a module may list more names, relative to its own folder."""
_UNKNOWN = "\0"
"""Stands for a part of a name that is decided only when the code runs."""
_MOST_NAMES = 1000
_OPENS = re.compile(r"open|\w+File")
_READS = re.compile(
    r"(?i)(\w*_)?(load|read|open)(_\w+|txt)?|from_?(pretrained|\w*file)|genfromtxt|imread"
    r"|spec_from_file_location"
)
_WRITES = re.compile(
    r"(?i)(\w*_)?(save|dump|write_)\w*|to_(csv|json|parquet|pickle)|\w*FileHandler"
)
_USES_FILES = re.compile(rb"(?i)(open|read|load|save|dump|write|from_|file|path)\w*\(")
_MOVES = {"replace", "rename", "move"}
_MODE = re.compile(r"[rwax][bt+]{0,2}")
_JOINS = {"Path", "PurePath", "join", "joinpath", "glob"}
_KEEPS = {
    "str",
    "fspath",
    "abspath",
    "realpath",
    "resolve",
    "absolute",
    "as_posix",
    "sorted",
    "list",
}
_PATH_MODULES = {"os", "os.path", "osp", "pathlib", "glob"}
_READS_A_VARIABLE = {"os.getenv", "getenv", "os.environ.get", "environ.get"}
_PATH_KEYWORDS = re.compile(r"f|\w*(file|path|name)\w*")
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass
class NamedFiles:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    import_folders: set[str] = field(default_factory=set)
    """Those that are added to `sys.path`."""
    attributes: dict[str, list[str]] = field(default_factory=dict)
    """The names that each attribute of a module, class or object may hold."""
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Mapping[str, bytes]) -> "NamedFiles":
        """Find the names in modules, whose keys are relative to the plugin's folder."""
        return _named_files(tuple(sources.items()), frozenset(os.environ.items()))


@lru_cache(maxsize=8)  # A launch asks several times, and a large package takes seconds.
def _named_files(
    sources: tuple[tuple[str, bytes], ...], environment: frozenset[tuple[str, str]]
) -> NamedFiles:
    modules = {}
    for place, source in sources:
        with suppress(SyntaxError, ValueError, RecursionError):  # Loading it reports a mistake.
            modules[place] = ast.parse(source)
    _remove_what_never_runs(list(modules.values()))
    found = NamedFiles(environment=dict(environment))
    # An attribute may be used above where it is set, so modules that use files are read again.
    again = [place for place, source in sources if place in modules and _USES_FILES.search(source)]
    for place in [*modules, *again]:
        own = BESIDE + glob.escape(place)
        module = _NameTracker(found, {"__file__": [own]})
        with suppress(RecursionError):
            module.run(modules[place].body, sets_attributes=True)
        # A declared name is itself a pattern.
        listed = (re.sub(r"\[([*?])]", r"\1", n) for n in module.variables.get(DECLARATION, ()))
        found.declared |= _fixed(str(Path(own, "..", name)) for name in listed)
    return found


def _remove_what_never_runs(modules: Sequence[ast.Module]) -> None:
    """Remove the code for running a module as a script, and the functions that only it could call.

    It may well write the very file that the plugin reads, which would then pass for a cache.
    """
    for module in modules:
        module.body = [node for node in module.body if not _is_for_a_script(node)]
    reached, unused = [], defaultdict[str, list[ast.stmt]](list)
    for node in (node for module in modules for node in module.body):
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            unused[node.name].append(node)
        else:
            reached.append(node)
    for statement in reached:
        for part in ast.walk(statement):
            match part:
                case ast.Name(name) | ast.Attribute(_, name) | ast.alias(name, str()):
                    reached += unused.pop(name, ())
    kept = set(reached)
    for module in modules:
        module.body = [node for node in module.body if node in kept]


def _is_for_a_script(node: ast.stmt) -> bool:
    is_plain_if = isinstance(node, ast.If) and not node.orelse
    return is_plain_if and ast.unparse(node).startswith("if __name__ == '__main__':")


class _NameTracker(ast.NodeVisitor):
    """Follows the names that one module's or function's variables may hold, in order."""

    def __init__(self, found: NamedFiles, variables: dict[str, list[str]]) -> None:
        self._found, self.variables = found, variables
        self._functions: list[_Function] = []
        self._sets_attributes = False

    def run(self, body: Iterable[ast.AST], sets_attributes: bool = False) -> None:
        """Follow the statements. Those of a module and its classes also set attributes."""
        self._sets_attributes = sets_attributes
        for statement in body:
            self.visit(statement)
        for function in self._functions:  # They see the variables that are set after them too.
            given = function.args
            variables = self.variables | {
                name.arg: [_UNKNOWN]
                for name in (*given.posonlyargs, *given.args, *given.kwonlyargs)
            }
            for name, default in zip(given.args[::-1], given.defaults[::-1], strict=False):
                variables[name.arg] = self._names(default)
            inner = [function.body] if isinstance(function, ast.Lambda) else function.body
            _NameTracker(self._found, variables).run(inner)

    def generic_visit(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                self._functions.append(node)
                return
            case ast.For(target, values):
                self._assign([target], values)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                for loop in node.generators:
                    self._assign([loop.target], loop.iter)
            case ast.Call():
                self._note(node)
        super().generic_visit(node)
        match node:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], value)

    def _assign(self, targets: Iterable[ast.expr], value: ast.expr) -> None:
        names = self._names(value)
        for target in targets:
            if isinstance(target, ast.Name):
                self.variables[target.id] = names
                attribute = target.id if self._sets_attributes else None
            else:
                attribute = getattr(target, "attr", None)
            if attribute and (known := _known(names)):
                earlier = self._found.attributes.get(attribute, [])
                self._found.attributes[attribute] = list(dict.fromkeys([*earlier, *known]))

    def _note(self, call: ast.Call) -> None:
        verb, owner = _callee(call)
        if _is_one_of(owner, {"sys.path"}):
            self._found.import_folders |= _fixed(n for a in call.args[-1:] for n in self._names(a))
        keywords = {keyword.arg or "": keyword.value for keyword in call.keywords}
        named = [value for key, value in keywords.items() if _PATH_KEYWORDS.fullmatch(key)]
        is_method_of_path = verb.endswith(("_text", "_bytes")) or verb == "open"
        if owner and is_method_of_path and self._names(owner) != [_UNKNOWN]:
            paths, modes = [owner], call.args[:1]
        elif verb in _MOVES:  # `str.replace` has an owner and two arguments.
            is_of_text = owner and not _is_one_of(owner, {"shutil"}) and call.args[1:]
            paths, modes = [] if is_of_text else [*call.args[-1:]], []
        elif verb == "spec_from_file_location":
            paths, modes = [*call.args[1:2]], []
        elif _OPENS.fullmatch(verb) or _READS.fullmatch(verb):
            paths, modes = [*call.args[:1], *named], call.args[1:2]
        elif _WRITES.fullmatch(verb):
            paths, modes = [*call.args[:2], *named], []
        else:
            return
        modes += [keywords["mode"]] if "mode" in keywords else []
        is_opened_to_write = _OPENS.fullmatch(verb) and any(
            re.search("[wax+]", mode) for given in modes for mode in self._names(given)
        )
        # In `path.open("a")`, on a path that is not known, the first argument is no name.
        names = [name for path in paths for name in self._names(path) if not _MODE.fullmatch(name)]
        if is_opened_to_write or verb in _MOVES or _WRITES.fullmatch(verb):
            self._found.written |= {name.replace(_UNKNOWN, "*") for name in _known(names)}
        elif _OPENS.fullmatch(verb) or _READS.fullmatch(verb):
            self._found.read |= _fixed(names)

    def _names(self, node: ast.expr) -> list[str]:
        """Return the names that an expression, or each of its items, may be."""
        match node:
            case ast.Constant(str(text)):
                return [glob.escape(text)]
            case ast.Name(name):
                return self.variables.get(name, [_UNKNOWN])
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [name for item in items for name in self._names(item)]
            case ast.JoinedStr(parts):
                return ["".join(names) for names in self._combinations(parts)]
            case ast.FormattedValue(value):
                return self._names(value)
            case ast.BinOp(left, ast.Add(), right):
                return ["".join(names) for names in self._combinations([left, right])]
            case ast.BinOp(left, ast.Div(), right):
                return self._joined([left, right])
            case ast.Attribute(path, "parent"):
                return [f"{name}/.." for name in self._names(path)]
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(level))):
                return [name + "/.." * (level + 1) for name in self._names(path)]
            case ast.Subscript(ast.Attribute(_, "environ"), ast.Constant(str(variable))):
                return self._from_environment(variable, [])
            case ast.Attribute(_, attribute):
                return [*self._found.attributes.get(attribute, ()), _UNKNOWN]
            case ast.Call(function, [ast.Constant(str(variable)), *default]) if _is_one_of(
                function, _READS_A_VARIABLE
            ):
                return self._from_environment(variable, default)
            case ast.Call():
                return self._returned(node)
        return [_UNKNOWN]

    def _from_environment(self, variable: str, default: Sequence[ast.expr]) -> list[str]:
        if variable in self._found.environment:
            return [glob.escape(self._found.environment[variable])]
        return self._names(default[0]) if default else [_UNKNOWN]

    def _returned(self, call: ast.Call) -> list[str]:
        verb, owner = _callee(call)
        parts = [owner, *call.args] if owner else call.args
        if not parts:
            return [_UNKNOWN]
        if verb in _JOINS or verb in _KEEPS:
            names = self._joined(parts)
            return [name.replace("[*]", "*") for name in names] if verb == "glob" else names
        if verb in ("expanduser", "expandvars"):
            return list(map(getattr(os.path, verb), self._names(parts[0])))
        if verb in ("dirname", "with_name"):
            return self._joined([parts[0], ast.Constant(".."), *parts[1:]])
        if verb == "with_suffix" and len(parts) == 2:
            return [
                name.removesuffix(Path(name).suffix) + end
                for name, end in self._combinations(parts)
            ]
        return [_UNKNOWN]

    def _joined(self, parts: Iterable[ast.expr]) -> list[str]:
        return [str(Path(*names)) for names in self._combinations(parts)]

    def _combinations(self, parts: Iterable[ast.expr]) -> Iterable[tuple[str, ...]]:
        return islice(product(*map(self._names, parts)), _MOST_NAMES)


def _callee(call: ast.Call) -> tuple[str, ast.expr | None]:
    """Return the name of what is called, and the value whose method that is."""
    match call.func:
        case ast.Attribute(owner, verb) if _is_one_of(owner, _PATH_MODULES):
            return verb, None
        case ast.Attribute(owner, verb):
            return verb, owner
        case ast.Name(verb):
            return verb, None
    return "", None


def _is_one_of(node: ast.expr | None, dotted_names: Container[str]) -> bool:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return isinstance(node, ast.Name) and ".".join([node.id, *parts[::-1]]) in dotted_names


def _fixed(names: Iterable[str]) -> set[str]:
    """Keep the names whose every part at least starts with known text."""
    return {name.replace(_UNKNOWN, "*") for name in _known(names) if f"/{_UNKNOWN}" not in name}


def _known(names: Iterable[str]) -> list[str]:
    """Normalise names, and leave out those that could stand for any file."""
    normal = (_normal(name) for name in names if not name.startswith(_UNKNOWN))
    return [name for name in normal if not name.removeprefix(BESIDE).startswith(_UNKNOWN)]


def _normal(name: str) -> str:
    prefix = BESIDE if name.startswith(BESIDE) else ""
    return prefix + os.path.normpath(name.removeprefix(prefix))
