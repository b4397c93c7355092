"""Keeps Ctrl-C and SIGTERM from landing in the middle of what must be stored whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. A second one does not wait."""
    held = False

    def hold(*_: object) -> None:
        nonlocal held
        if held:
            raise KeyboardInterrupt
        held = True

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is signal.default_int_handler:
                    restore.callback(signal.signal, number, signal.signal(number, hold))
        yield
    if held:
        raise KeyboardInterrupt


@contextmanager
def interrupts_unmasked() -> Iterator[None]:
    """Raise an interrupt as itself where a failed assertion has replaced it.

    SQLAlchemy asserts, in a `finally`, that a transaction which it began to end has ended.
    """
    try:
        yield
    except AssertionError as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
