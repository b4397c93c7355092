"""The `search` command. Each command imports what it needs, so that `--help` stays quick."""

import logging
import os
import signal
import sys

import typer

from runners.common.errors import InputError, RunError
from search.cli import (
    benchmarks,
    catalogue,
    decoding,
    figures,
    indicator,
    probing,
    reading,
    replaying,
    submitting,
    sweeping,
    training,
)
from search.cli.output import NoticeHandler, notice

app = typer.Typer(
    help="Find the decoding settings that give the best accuracy for the speed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (
    sweeping,
    submitting,
    reading,
    figures,
    decoding,
    probing,
    replaying,
    benchmarks,
    catalogue,
):
    app.add_typer(_module.commands)
training.commands.add_typer(indicator.commands)
app.add_typer(training.commands, name="train")


def main() -> None:
    """Exit status: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    for package in ("search", "runners"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(NoticeHandler())
        logger.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="search")
    except (InputError, RunError) as error:
        notice(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        notice(f"Error: {error}")
        sys.exit(1)
