"""Letting Ctrl-C through libraries that would turn it into an error of their own."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """If a handler of SIGINT or SIGTERM raises an exception in the block, the block ends with that exception.

    DuckDB discards it and raises one of several others, which look like a crash or like a fault in the file.
    """
    raised: list[BaseException] = []

    def recording(handler: Handler) -> Handler:
        def handle(number: int, frame: FrameType | None) -> None:
            try:
                handler(number, frame)
            except BaseException as interruption:
                raised.append(interruption)
                raise

        return handle

    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
                for number in (signal.SIGINT, signal.SIGTERM):
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, recording(handler))
            yield
    finally:
        if raised:
            raise raised[0] from None
