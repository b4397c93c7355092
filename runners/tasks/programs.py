"""Finds the program in a model's reply. Nothing here runs it."""

import ast
import re
import threading
import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from runners.tasks.dependencies import DEFINITIONS, IMPORTS, ProgramStatement, needed_by_tests

_FENCE = re.compile(r"```+(?:[ \t]*[\w+-]*[ \t]*$|python3?[ \t]+)?", re.MULTILINE)
_LONG_STRING = re.compile(r"(\"{3}|'{3}).*?\1", re.DOTALL)
_TAG = re.compile(
    r"^(?:<(?:answer|code|solution)>|\[BEGIN\])[ \t]*(?=(?:def|class|import|from)\b)"
    r"|(?<=\S)(?:</(?:answer|code|solution)>| \[(?:END|DONE)\])[ \t]*$",
    re.MULTILINE,
)
# The warning filters are shared by all threads, and so is the parser's state in Python 3.11.
_parsing = threading.RLock()


def sections(reply: str) -> list[str]:
    """Return the text between code fences.

    Any may be the code, since a fence is often left unpaired. A fence in a docstring is no fence.
    """
    text = _TAG.sub("", reply.replace("\r\n", "\n"))
    # A quote that is left open must not hide the fence at the margin that ends its section.
    strings = [found.span() for found in _LONG_STRING.finditer(text) if "\n```" not in found[0]]
    edges = [0]
    for fence in _FENCE.finditer(text):
        if not any(start < fence.start() < end for start, end in strings):
            edges += fence.span()
    return [text[start:end] for start, end in zip(edges[::2], [*edges[1::2], None], strict=True)]


def find_solution(reply: str, names: Collection[str], tests: Sequence[str]) -> str | None:
    """Return the first section that defines one of `names`, with the code that it needs."""
    parts = sections(reply)
    for place, section in enumerate(parts):
        code = _unindented(section)
        if any(_implements(statement, names) for statement in _statements(code)):
            return assemble(code, parts[:place], parts[place + 1 :], names, tests)
    return None


def assemble(
    main: str,
    earlier: Sequence[str],
    later: Sequence[str],
    names: Collection[str],
    tests: Sequence[str],
) -> str:
    """Return the program in `main` with the code that it needs, and no demonstrations."""

    def read(texts: Sequence[str]) -> list[ProgramStatement]:
        nodes = [node for text in texts for node in _statements(_unindented(text))]
        return [
            ProgramStatement.of(node, _source([node]), _implements(node, names)) for node in nodes
        ]

    with _parsing, warnings.catch_warnings(action="ignore"):
        before, after = read(earlier), read(later)
        kept = needed_by_tests(before, read([_with_rest_of_body(main, later)]), after, tests)
    return "\n".join(statement.source for statement in kept)


def _with_rest_of_body(main: str, later: Sequence[str]) -> str:
    """Join on the sections that go on with the function's body, up to one that returns."""
    joined = main
    for section in later:
        if not re.match(r"\n*[ \t]+\S", section) or not is_python(joined + section):
            continue
        own = _statements(_unindented(section))
        if not any(isinstance(node, DEFINITIONS + IMPORTS) for node in own):
            joined += section
            if re.search(r"\breturn\b", section):
                return joined
    return main


def code_only(text: str) -> str:
    """`text` without its prose, its demonstrations, or a statement that was cut short."""
    return _source(_statements(text))


def is_python(text: str) -> bool:
    return not isinstance(_parse(text), int)


def _unindented(section: str) -> str:
    """Remove the first line's indent from every line that has it, as for a code fence in a list."""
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
    """Return the tree, or the number of the line that is at fault."""
    with _parsing, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return getattr(error, "lineno", None) or 1


def _is_aside(statement: ast.stmt) -> bool:
    """Say whether it is the reply's own check or printing, or prose that parses: `Note: fast`."""
    match statement:
        case ast.Expr(ast.Call(func=ast.Name("print"))) | ast.Assert() | ast.AnnAssign(value=None):
            return True
        case ast.Expr(value):
            return not any(isinstance(node, ast.Call) for node in ast.walk(value))
    return False


def _implements(statement: ast.stmt, names: Collection[str]) -> bool:
    if isinstance(statement, DEFINITIONS):  # a reply may first quote the empty function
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
