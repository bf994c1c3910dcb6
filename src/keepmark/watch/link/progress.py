"""A line on the terminal while keepmark keeps the user waiting."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds
CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def show() -> None:
        if done.wait(PATIENCE):
            return
        while not done.is_set():
            print(
                f"{CLEAR_LINE}keepmark: {activity} ({time.monotonic() - start:.0f} s)",
                end="",
                file=sys.stderr,
                flush=True,
            )
            done.wait(1)
        print(CLEAR_LINE, end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
