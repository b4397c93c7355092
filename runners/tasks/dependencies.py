"""Tells the statements that a solution needs from those that only demonstrate it."""

import ast
import builtins
import symtable
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_BUILTINS = frozenset(dir(builtins))


@dataclass(frozen=True, eq=False)
class ProgramStatement:
    """A top-level statement, and the global names that it deals in."""

    node: ast.stmt
    source: str
    is_tested: bool
    """Whether it defines something that the tests call."""
    reads: frozenset[str]
    binds: frozenset[str]

    @classmethod
    def of(cls, node: ast.stmt, source: str, is_tested: bool) -> "ProgramStatement":
        return cls(node, source, is_tested, *_global_names(source))

    @property
    def defines(self) -> bool:
        """Whether it only defines or imports, and so does nothing until it is used."""
        is_lambda = isinstance(self.node, ast.Assign) and isinstance(self.node.value, ast.Lambda)
        return is_lambda or isinstance(self.node, DEFINITIONS + IMPORTS)

    @property
    def calls(self) -> set[str]:
        called = (node.func for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return {node.id for node in called if isinstance(node, ast.Name)}

    @property
    def alters(self) -> set[str]:
        """The names whose items or attributes it sets."""
        targets = (
            node.value
            for node in ast.walk(self.node)
            if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        )
        return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def needed_by_tests(
    earlier: list[ProgramStatement],
    main: list[ProgramStatement],
    later: list[ProgramStatement],
    tests: Sequence[str],
) -> list[ProgramStatement]:
    """Return the statements to run, in order, from a reply's main section and those around it.

    What precedes the tested definition in `main` is kept. Anything else has to supply a name that
    the tests come to need, or fill a variable that they need.
    """
    first = next((place for place, statement in enumerate(main) if statement.is_tested), len(main))
    bound = _bound(main)
    earlier = [s for s in earlier if s.defines or not s.binds & bound]
    bound |= _bound(statement for statement in earlier if statement.defines)
    added = []
    for statement in later:  # a later section never replaces a name, as an alternative would
        if not statement.binds & bound:
            added.append(statement)
            bound |= statement.binds
    own = _bound([*earlier, *main, *(s for s in added if not s.defines)])
    leading = [statement for statement in added if statement.defines and not statement.reads & own]
    ordered = [*leading, *earlier, *main, *(s for s in added if s not in leading)]

    uses = _Uses(ordered)
    kept = {s for s in main[:first] if not uses.demonstrates(s)}
    kept |= {s for s in ordered if s.is_tested or _changes_the_interpreter(s)}
    needed = {name for test in tests for name in _global_names(test)[0]}
    while True:
        needed.update(*(statement.reads for statement in kept))
        if not (more := {s for s in ordered if s not in kept and uses.serves(s, needed)}):
            return [statement for statement in ordered if statement in kept]
        kept |= more


class _Uses:
    """What running each statement touches, through the functions that the reply defines."""

    def __init__(self, statements: Sequence[ProgramStatement]) -> None:
        self._defined = {n: s.reads for s in statements if s.defines for n in s.binds}
        self._tested = _bound(statement for statement in statements if statement.is_tested)
        nodes = (node for statement in statements for node in ast.walk(statement.node))
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._variables = (_bound(statements) | declared) - self._defined.keys() - _BUILTINS

    def demonstrates(self, statement: ProgramStatement) -> bool:
        """Say whether it tries the solution out, or waits for a user."""
        tried = self._reach(statement.calls) & {*self._tested, "input"}
        return bool(tried) and not statement.defines

    def serves(self, statement: ProgramStatement, needed: set[str]) -> bool:
        if statement.defines:
            return bool(statement.binds & needed)
        if statement.binds & needed & self._variables:
            return True
        if self.demonstrates(statement):
            return False
        # `f = cache(f)`, `f.calls = 0`, and `fill()` or `table.append(1)`.
        changed = (statement.binds & self._defined.keys()) | statement.alters
        if not isinstance(statement.node, ast.Assign):
            changed |= self._reach(statement.reads) & self._variables
        return bool(changed & needed)

    def _reach(self, names: Iterable[str]) -> set[str]:
        reached, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += self._defined.get(name, ())
        return reached


def _bound(statements: Iterable[ProgramStatement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def _changes_the_interpreter(statement: ProgramStatement) -> bool:
    if isinstance(statement.node, ast.ImportFrom):
        return statement.node.names[0].name == "*" or statement.node.module == "__future__"
    return statement.source.startswith("sys.set")


def _global_names(source: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the global names that `source` uses, and those that it defines at top level."""
    try:
        module = symtable.symtable(source, "<solution>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return frozenset(), frozenset()
    used = (
        symbol.get_name()
        for scope in _scopes(module)
        for symbol in scope.get_symbols()
        if symbol.is_global() and (symbol.is_referenced() or scope is not module)
    )
    bound = (s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported())
    return frozenset(used), frozenset(bound)


def _scopes(scope: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield scope
    for inner in scope.get_children():
        yield from _scopes(inner)
