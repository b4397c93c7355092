"""Keeps us from replacing a file that the user did not name, unless it is as we wrote it.

Each folder that we write to has a hidden list of digests. It is only ever added to, so commands
that run side by side need no lock.
"""

import hashlib
import logging
import os
from itertools import chain, count
from pathlib import Path

from dashboards.labels import shortened
from dashboards.render.chart import Chart
from dashboards.render.formats import serialise
from runners.common.files import write_output

log = logging.getLogger(__name__)

WRITTEN = ".dllm-search-files"


def own_name(path: Path) -> Path:
    """`path` if it is free or ours, or else the first such name like x.dllm-search.csv."""
    tags = chain([".dllm-search"], map(".dllm-search-{}".format, count(2)))
    names = chain([path], (path.with_stem(path.stem + tag) for tag in tags))
    return next(name for name in names if not os.path.lexists(name) or _is_ours(name))


def claim(path: Path) -> Path:
    """Choose a path for a file that the user did not name; warn if the usual one is taken."""
    if (name := own_name(path)) != path:
        log.warning("%s is not ours to replace, so it is kept, and ours is %s.", path, name.name)
    return name


def remember(path: Path) -> None:
    """Note that we wrote this file."""
    if (line := _digests(path)) not in _listed(path):
        with (path.parent / WRITTEN).open("ab") as listed:
            listed.write(line + b"\n")


def _is_ours(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and _digests(path) in _listed(path)


def _listed(path: Path) -> list[bytes]:
    """Return the lines of the folder's list that are about this name."""
    listed = path.parent / WRITTEN
    lines = listed.read_bytes().splitlines() if listed.exists() else []
    return [line for line in lines if line.startswith(_name_digest(path))]


def _digests(path: Path) -> bytes:
    with path.open("rb") as file:
        return _name_digest(path) + b" " + hashlib.file_digest(file, "sha256").hexdigest().encode()


def _name_digest(path: Path) -> bytes:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16].encode()


def save_chart(chart: Chart, path: Path, columns: int = 2) -> Path:
    """Write the chart in the format of the file's ending, and return the path of its data.

    `columns` is how many of a paper's columns the figure spans.
    """
    if path.suffix.lower() == ".html":
        from dashboards.render.pages import render_page

        page = render_page("figure.html", chart=chart, name=path.stem)
        write_output(path, page.encode(errors="replace"))
    else:
        from dashboards.render.static import render_static

        content, missing = render_static(chart, path.suffix.lower(), columns)
        write_output(path, content)
        if missing:
            log.warning(
                "No font on this machine has %s, which %s shows as boxes. Install one that does, "
                "such as Noto Sans CJK, or write .svg or .html, which use the reader's fonts.",
                shortened(missing),
                path.name,
            )
    data = claim(path.with_suffix(".csv"))
    remember(path)
    write_output(data, str(serialise(chart.data, "csv")).encode())
    remember(data)
    return data
