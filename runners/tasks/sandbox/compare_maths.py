"""Runs inside the sandbox: compares a written answer with a reference, through math-verify."""

import re
from typing import Any

from math_verify import grader, parse, verify
from sympy import Expr, Float, Integer, UnevaluatedExpr, ceiling, log

_close_in_absolute_terms = grader.sympy_numeric_eq


def _close(first: Any, second: Any, *precision: int) -> bool:
    """Compare two numbers as the library does, but without rounding all tiny ones to zero."""
    if not _close_in_absolute_terms(first, second, *precision):
        return False
    if not all(isinstance(side, Expr) and not side.is_Matrix for side in (first, second)):
        return True  # a matrix's entries have each been through here
    if not (first.has(Float) or second.has(Float)):
        is_percentage = first.has(UnevaluatedExpr) or second.has(UnevaluatedExpr)
        return is_percentage or (first - second).doit().equals(0) is not False
    values = [side.doit().evalf() for side in (first, second)]
    if not all(value.is_Number for value in values) or not 0 < max(map(abs, values)) < 1e-3:
        return True
    scale = Integer(10) ** -ceiling(log(max(map(abs, values)), 10).evalf())
    return bool(_close_in_absolute_terms(*(value * scale for value in values), *precision))


# The one place where it compares numbers, also inside tuples, sets, matrices and equations.
grader.sympy_numeric_eq = _close


def handle(output: str, reference: str) -> bool:
    # The library's own timeouts are off: they miss power towers, and depend on the machine's load.
    answer = parse(output, parsing_timeout=0)
    # Asked for a percentage, a solver may give the number of percent without the sign.
    forms = dict.fromkeys([reference, re.sub(r"\\?%\s*$", "", reference)])
    # Boxed, because the library reads bare LaTeX as prose.
    golds = (parse(rf"\boxed{{{form}}}", parsing_timeout=0) for form in forms)
    return any(verify(gold, answer, timeout_seconds=0) for gold in golds)


# The library swallows its errors, so a broken install would otherwise score every answer wrong.
if not handle(r"$\boxed{0.5}$", r"\frac{1}{2}"):
    raise RuntimeError("math-verify cannot parse LaTeX. Check its antlr4 runtime.")
