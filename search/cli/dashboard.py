"""`search dashboard`."""

from typing import Annotated

from typer import Option

from runners.common.errors import InputError
from search.cli.arguments import RunFolder
from search.console import notice


def command(
    folder: RunFolder,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
) -> None:
    """Serve Optuna Dashboard on this machine only. It changes nothing in the run but notes."""
    from dashboards.render.server import in_background, loopback_server
    from search.results.follower import following, wait_for_sweep
    from search.results.run import run_folder

    folder = run_folder(folder)
    try:
        server = loopback_server(lambda *request: follower.site(*request), port)
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Try --port.") from None
    with server:
        wait_for_sweep(folder)
        with following(folder) as follower, in_background(server):
            address = f"http://127.0.0.1:{server.server_port}{follower.site.home}"
            notice(f"Open {address} (Ctrl-C stops it).")
            follower.follow()
