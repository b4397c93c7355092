"""Runs inside the sandbox: compares a written answer with a reference, through math-verify."""

import re

from math_verify import parse, verify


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
