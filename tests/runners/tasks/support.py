"""Helpers that load a user's data file as a task."""

from runners.tasks import TASKS


def load(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return TASKS["file"].parse({"data": path, **options}).load()


def pairs(splits):
    return [(example.prompt, example.reference) for example in splits.test]
