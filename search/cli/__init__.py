"""The `search` command. Each command imports what it needs, so that `--help` stays quick."""

import gc
import logging
import os
import signal
import sys
from importlib import import_module

import typer

from runners.common.errors import InputError, RunError
from runners.common.files import naming_full_disk
from search.cli import fetch, train
from search.console import NoticeHandler, notice

_COMMANDS = (
    *("launch", "check", "eval", "submit", "fetch", "status", "pareto", "table", "compare"),
    *("diff", "export", "plot", "report", "dashboard", "generate", "probe", "replay", "bench"),
    "list",
)
_SHORT_COMMANDS = ("status", "pareto", "table", "compare", "diff", "list")

app = typer.Typer(
    help="Find the decoding settings that give the best accuracy for the speed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in _COMMANDS:
    app.command(_name)(import_module(f"{__name__}.{_name}").command)
app.command("print-run", hidden=True)(fetch.print_run)
app.add_typer(train.commands, name="train")


@app.callback()
def _before_each_command(context: typer.Context) -> None:
    if context.invoked_subcommand not in _SHORT_COMMANDS:
        gc.enable()


def _flush_output() -> None:
    """Write what is buffered, while a failure can still be reported."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
        raise


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    """Run the command. Its exit status is 0 done, 1 failed, 2 bad input, 130 interrupted."""
    for package in ("search", "runners"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(NoticeHandler())
        logger.propagate = False
    if not sys.stderr.isatty():  # The hub's client would redraw its bars all over a log.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with naming_full_disk():
            try:
                app(prog_name="search")
            finally:
                _flush_output()
    except (InputError, RunError) as error:
        notice(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        _discard_output()
    except OSError as error:
        notice(f"Error: {error}")
        sys.exit(1)
