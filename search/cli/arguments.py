"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from runners.common.errors import InputError

SpaceSource = Annotated[
    str, Argument(help="A space file, a shipped space's name, or a run's folder.")
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key, as in search.trials=20."),
]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
ModelName = Annotated[
    str | None, Option(help="A folder or a hub id. Default: the task's built-in model.")
]
Address = Annotated[
    str | None, Option(metavar="RAY", help="Join this Ray cluster instead of starting a local one.")
]
FigureFile = Annotated[
    Path | None,
    Option("--output", "-o", help="A .pdf, .svg, .png or .html file. Its data goes beside it."),
]
Width = Annotated[int, Option(min=1, max=2, help="In a paper's columns, of 3.25 inches.")]
Only = Annotated[
    list[str] | None,
    Option(metavar="NAME=A,B", help="Keep only the settings with one of these values."),
]
JobsAddress = Annotated[
    str, Option(metavar="URL", help="The cluster's dashboard, as in http://HEAD:8265.")
]
RunOut = Annotated[
    Path | None, Option(help="The run's folder. Default: runs/NAME, or the run that is named.")
]
FORMAT_HELP = "Default: by the ending of -o, or else text."
TableFormat = Annotated[
    Literal["text", "markdown", "csv", "json", "latex"] | None, Option("--format", help=FORMAT_HELP)
]


def check_remote_folder(folder: str) -> None:
    if not folder.startswith(("/", "~")):
        raise InputError(
            f"{folder} would be in the job's temporary working folder, which Ray deletes. "
            "Give an absolute path, on persistent storage of the head node."
        )
