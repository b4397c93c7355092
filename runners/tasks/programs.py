"""Finds the program in a model's reply. Nothing here runs it."""

import ast
import re
import threading
import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_FENCE = re.compile(r"```+(?:[ \t]*[\w+-]*[ \t]*$|python3?[ \t]+)?", re.MULTILINE)
# The warning filters are shared by all threads, and so is the parser's state in Python 3.11.
_parsing = threading.Lock()


def sections(reply: str) -> list[str]:
    """The text between code fences. Any may be the code, since a fence is often left unpaired."""
    return _FENCE.split(reply.replace("\r\n", "\n"))


def find_solution(reply: str, names: Collection[str]) -> str | None:
    """The first section that implements one of `names`, after what earlier sections define."""
    earlier: list[ast.stmt] = []
    for section in sections(reply):
        body = _statements(_unindented(section))
        if any(_implements(statement, names) for statement in body):
            return _source(earlier + body)
        earlier += [s for s in body if isinstance(s, _DEFINITIONS + _IMPORTS)]
    return None


def code_only(text: str) -> str:
    """`text` without its prose, its demonstrations, or a statement that was cut short."""
    return _source(_statements(text))


def is_python(text: str) -> bool:
    return not isinstance(_parse(text), int)


def _unindented(section: str) -> str:
    """Removes the first line's indent, as of a fence inside a list, from the lines that have it."""
    indent = re.search(r"^[ \t]*(?=\S)", section, re.MULTILINE)
    if indent is None:
        return section
    if not is_python("if 1:\n" + section):  # only the first line has it
        return section.lstrip()
    return re.sub(rf"(?m)^{indent[0]}", "", section)


def _statements(text: str) -> list[ast.stmt]:
    return [statement for statement in _parsable(text) if not _is_aside(statement)]


def _parsable(text: str) -> Iterator[ast.stmt]:
    """Yield the statements of each stretch of the text that parses.

    Text is cut only where a line is not indented, so no function is saved by losing its end.
    """
    lines = text.split("\n")
    cuts = [n for n, line in enumerate(lines) if n == 0 or re.match(r"[^\s#]", line)]
    cuts.append(len(lines))
    first = 0
    while first < len(cuts) - 1:
        last = len(cuts) - 1
        while last > first:
            parsed = _parse("\n".join(lines[cuts[first] : cuts[last]]))
            if not isinstance(parsed, int):
                yield from parsed.body
                break
            last = min(last, bisect_left(cuts, cuts[first] + parsed)) - 1
        first = max(last, first + 1)


def _parse(text: str) -> ast.Module | int:
    """The tree, or the number of the line that is at fault."""
    with _parsing, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return getattr(error, "lineno", None) or 1


def _is_aside(statement: ast.stmt) -> bool:
    """Whether it is the reply's own check or printing, or prose that parses: `Note: fast`."""
    match statement:
        case ast.Expr(ast.Call(func=ast.Name("print"))) | ast.Assert() | ast.AnnAssign(value=None):
            return True
        case ast.Expr(value):
            return not any(isinstance(node, ast.Call) for node in ast.walk(value))
    return False


def _implements(statement: ast.stmt, names: Collection[str]) -> bool:
    if isinstance(statement, _DEFINITIONS):  # a reply may first quote the empty function
        is_stub = all(isinstance(s, ast.Pass) or _is_aside(s) for s in statement.body)
        return statement.name in names and not is_stub
    match statement:
        case ast.Assign([ast.Name(name)], ast.Lambda()):
            return name in names
    return False


def _source(statements: list[ast.stmt]) -> str:
    try:
        return "\n".join(map(ast.unparse, statements))
    except RecursionError:  # as in `1 + 1 + ...`, repeated to the end of the answer
        return ""
