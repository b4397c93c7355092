"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SpaceSource = Annotated[str, Argument(help="A space file, or the name of a shipped space.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key, as in search.trials=20."),
]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
Address = Annotated[
    str | None, Option(metavar="RAY", help="Join this Ray cluster instead of starting a local one.")
]
