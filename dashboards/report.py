from pathlib import Path

from dashboards.view import RunView


def write_report(view: RunView, path: Path) -> None:
    path.write_text(view.verdict)
