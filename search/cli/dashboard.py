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
    """Serve Optuna Dashboard on this machine only. It cannot alter the run."""
    from dashboards.render.server import loopback_server
    from search.results.run import load_run, snapshot_of
    from search.store.optuna_storage import dashboard_app

    run = load_run(folder)
    with snapshot_of(run) as snapshot:
        launch = snapshot.launch
    if launch.is_evaluation:
        raise InputError(f"{folder} is an evaluation, which has no study. Use `search report`.")
    with dashboard_app(run.folder, launch.study) as (app, page):
        try:
            server = loopback_server(app, port)
        except OSError as error:
            raise InputError(f"Cannot use port {port}: {error.strerror}. Try --port.") from None
        with server:
            notice(f"Open http://127.0.0.1:{server.server_port}{page} (Ctrl-C stops it).")
            server.serve_forever()
