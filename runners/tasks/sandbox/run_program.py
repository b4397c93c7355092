"""Runs inside the sandbox: executes a program and its tests."""

import random
import sys
from types import ModuleType


def handle(*sources: str) -> bool:
    """Run a program. Any exception or exit ends the process before it can reply."""
    random.seed(0)  # some tests draw their inputs
    # Not `__main__`, so a demonstration under that guard is skipped, as in the usual harness.
    module = sys.modules["solution"] = ModuleType("solution")
    for source in sources:
        exec(compile(source, "<solution>", "exec"), module.__dict__)
    return True
