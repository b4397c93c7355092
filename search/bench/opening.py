"""How long a report takes to open in a browser."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ("--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run")


def seconds_to_open(report: Path) -> float | None:
    """Time Chromium from its start until it has loaded the report and drawn a laptop's screen.

    Returns None if there is no Chromium on `PATH`.
    """
    if (browser := next(filter(None, map(shutil.which, _BROWSERS)), None)) is None:
        return None
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        arguments = [browser, *_FLAGS, f"--user-data-dir={folder}", "--window-size=1366,768"]
        if os.geteuid() == 0:  # Chromium's sandbox refuses to run as root.
            arguments.append("--no-sandbox")
        arguments += [f"--screenshot={folder}/screen.png", report.resolve().as_uri()]
        started = time.monotonic()
        subprocess.run(arguments, check=True, capture_output=True)
        return time.monotonic() - started
