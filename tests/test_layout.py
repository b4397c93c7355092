"""The rules of the tree that import-linter cannot hold."""

import ast
from collections import Counter

import pytest

from tests.support import ROOT

PACKAGES = ["search", "runners", "dashboards"]


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_has_at_most_four_loose_modules(package):
    assert len([path for path in (ROOT / package).glob("*.py") if path.stem != "__init__"]) <= 4


def test_no_class_name_has_two_meanings():
    names = Counter(
        node.name.lstrip("_")
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
