"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
Address = Annotated[
    str | None, Option(metavar="RAY", help="Join this Ray cluster instead of starting a local one.")
]
