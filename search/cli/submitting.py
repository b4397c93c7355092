"""`search submit` and `search fetch`: sweeps as jobs on a cluster that shares no disk with us."""

import shlex
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated

import typer
from typer import Argument, Option

from runners.common.errors import InputError
from search.cli.arguments import Overrides, SpaceSource
from search.cli.output import notice, show

commands = typer.Typer()
JobsAddress = Annotated[
    str, Option(metavar="URL", help="The cluster's dashboard, as in http://HEAD:8265.")
]


@commands.command()
def submit(
    space: SpaceSource,
    address: JobsAddress,
    out: Annotated[str, Option(metavar="DIR", help="The run's folder, on the head node.")],
    overrides: Overrides = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id and return.")] = False,
) -> None:
    """Run or resume a sweep as a Ray job, and show its log."""
    _check_remote(out)
    from search.cluster.bundle import SPACE_FILE, write_bundle
    from search.space.load import load_space

    loaded = load_space(space, overrides or (), for_cluster=True)
    from runners.workers.jobs import Jobs

    jobs = Jobs(address)
    with TemporaryDirectory() as scratch:
        write_bundle(loaded, Path(scratch, "space.zip"))
        job = jobs.start(["launch", SPACE_FILE, f"--out={out}"], Path(scratch, "space.zip"))
    at = f"--address {shlex.quote(address)}"
    copy = f"search fetch {shlex.quote(out)} {at}"
    notice(
        f"Submitted job {job}. It runs on whether or not you watch.\n"
        f"  Its log:  ray job logs --follow {job} {at}\n"
        f"  Stop it:  ray job stop {job} {at}\n"
        f"  Its run:  {copy}"
    )
    if detach:
        show(job)
        return
    try:
        status = jobs.follow(job, lambda text: notice(text.removesuffix("\n")))
    except KeyboardInterrupt:
        notice(f"The job is still running. To stop it: ray job stop {job} {at}")
        raise typer.Exit(130) from None
    if status == 0:
        notice(f"To copy the run here: {copy}")
    raise typer.Exit(status)


@commands.command()
def fetch(
    run: Annotated[str, Argument(metavar="DIR", help="The run's folder, on the head node.")],
    address: JobsAddress,
    out: Annotated[
        Path | None, Option(help="Where to put it. Default: runs/ and its name.")
    ] = None,
) -> None:
    """Copy a run, finished or not, from a cluster to this machine."""
    _check_remote(run)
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


@commands.command(hidden=True)
def print_run(run: Path) -> None:
    """The half of `fetch` that runs on the cluster."""
    from search.cluster.transfer import pack

    for line in pack(run.expanduser().resolve()):
        print(line)


def _check_remote(folder: str) -> None:
    if not folder.startswith(("/", "~")):
        raise InputError(
            f"{folder} would be in the job's temporary working folder, which Ray deletes. "
            "Give an absolute path, on a disk of the head node that lasts."
        )
