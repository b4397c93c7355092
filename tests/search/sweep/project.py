"""A user's project: a space that extends another, a plugin with code beside it, and data."""

import json
import sqlite3
from contextlib import closing

import yaml

PLUGIN = """
from pathlib import Path

import runners
from helper import shout
from runners.samplers import Settings
from toolbox.marks import MARK


class Effort(Settings):
    effort: int = 1
    suffix: Path | None = None
    notes: Path | None = None


@runners.backend("mine", Effort)
class Mine:
    def __init__(self, path, device):
        pass

    def generate(self, prompt, settings):
        suffix = settings.suffix.read_text() if settings.suffix else ""
        assert settings.notes is None or (settings.notes / "a.txt").is_file()
        return runners.Reply(shout(prompt) + MARK + suffix if settings.effort > 1 else "no")
"""
BASE = {
    "plugins": ["mine.py"],
    "model": "any name",
    "task": {"name": "file", "data": "words.jsonl", "scorer": "contains", "gen_length": 8},
    "workers": {"ray": False},
}
SPACE = {
    "extends": "base/base.yaml",
    "samplers": {"mine": {"effort": [1, 2], "suffix": "suffix.txt", "notes": "notes"}},
    "search": {"strategy": "grid", "examples": 2, "confirm": 3},
}


def write_project(folder, **sections):
    """Returns the space file."""
    words = [{"prompt": f"word{n}", "answer": f"WORD{n}"} for n in range(24)]
    files = {
        "base/base.yaml": yaml.safe_dump(BASE),
        "base/mine.py": PLUGIN,
        "base/helper.py": "def shout(text):\n    return text.upper()\n",
        "base/toolbox/__init__.py": "",
        "base/toolbox/.ipynb_checkpoints/marks-checkpoint.py": "",
        "base/toolbox/marks.py": "MARK = ' !'\n",
        "base/words.jsonl": "\n".join(map(json.dumps, words)),
        "suffix.txt": " first",
        "notes/a.txt": "",
        "space.yaml": yaml.safe_dump(SPACE | sections),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "space.yaml"


def stored(folder):
    """By run, the number of times that anything was decoded, and of studies."""
    query = "SELECT count(*), (SELECT count(*) FROM dllm_studies) FROM dllm_timings"
    counts = {}
    for file in folder.rglob("study.db"):
        with closing(sqlite3.connect(file)) as database:
            counts[str(file.parent.relative_to(folder))] = database.execute(query).fetchone()
    return counts
