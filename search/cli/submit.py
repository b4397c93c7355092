"""`search submit`."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Argument, Option

from search.cli.arguments import JobsAddress, Overrides, check_remote_folder
from search.console import notice, show


def command(
    space: Annotated[str, Argument(help="A space file, or the name of a shipped space.")],
    address: JobsAddress,
    out: Annotated[str, Option(metavar="DIR", help="The run's folder, on the head node.")],
    overrides: Overrides = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id and return.")] = False,
) -> None:
    """Run or resume a sweep as a Ray job, and show its log."""
    check_remote_folder(out)
    from search.cluster.bundle import write_bundle
    from search.space.plan import load_plan

    loaded = load_plan(space, overrides or (), for_cluster=True)
    from runners.workers.jobs import Jobs

    jobs = Jobs(address)
    with TemporaryDirectory() as scratch:
        entry = write_bundle(loaded, Path(scratch, "space.zip"))
        job = jobs.start(["launch", entry, f"--out={out}"], Path(scratch, "space.zip"))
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
