"""`search fetch`."""

from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import Annotated

import typer
from typer import Argument, Option

from search.cli.arguments import JobsAddress, check_remote_folder
from search.console import notice


def command(
    run: Annotated[str, Argument(metavar="DIR", help="The run's folder, on the head node.")],
    address: JobsAddress,
    out: Annotated[
        Path | None, Option(help="Where to put it. Default: runs/ and its name.")
    ] = None,
) -> None:
    """Copy a run, finished or not, from a cluster to this machine."""
    check_remote_folder(run)
    from runners.workers.jobs import Jobs
    from search.cluster.transfer import MARK, unpack

    folder = (out or Path("runs", PurePosixPath(run).name)).expanduser().resolve()
    jobs = Jobs(address)
    with TemporaryFile("w+", encoding="utf-8") as log:
        status = jobs.follow(jobs.start(["print-run", run]), log.write)
        log.seek(0)
        if status:
            notice("".join(line for line in log if not line.startswith(MARK)).rstrip())
            raise typer.Exit(status)
        unpack(log, folder)
    notice(f"The run is in {folder}.")


def print_run(run: Path) -> None:
    """Print a run in packed form. This is the part of `fetch` that runs on the cluster."""
    from search.cluster.transfer import pack

    for line in pack(run.expanduser().resolve()):
        print(line)
