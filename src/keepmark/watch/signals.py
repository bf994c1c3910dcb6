"""The signals that keepmark's caller ignores, which the user's command must inherit as ignored.

Python ignores SIGPIPE and SIGXFSZ as it starts, and forgets what they were. A step of a whole build is told
by the interposer. Otherwise only the parent can show it, if that is known to hand on its own dispositions.
Python, Node and Rust programs ignore SIGPIPE for themselves alone.
"""

import os
import signal
from contextlib import suppress
from functools import cache

VARIABLE = "KEEPMARK_IGNORED"  # as in interposer.c: a bit for each signal, in hexadecimal
HAND_ON = frozenset(
    {
        "sh",
        "ash",
        "bash",
        "busybox",
        "dash",
        "ksh",
        "zsh",
        "make",
        "gmake",
        "ninja",
        "time",
        "timeout",
        "xargs",
    }
)


@cache
def ignored_by_caller() -> frozenset[int]:
    """Of those that Python or keepmark sets. Call it first before keepmark has set any."""
    bits = 0
    with suppress(OSError, ValueError, IndexError):
        if VARIABLE in os.environ:
            bits = int(os.environ.pop(VARIABLE), 16)
        elif os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")) in HAND_ON:
            with open(f"/proc/{os.getppid()}/status", "rb") as stream:
                bits = int(stream.read().partition(b"\nSigIgn:")[2].split()[0], 16)
    ignored = {each for each in (signal.SIGPIPE, signal.SIGXFSZ) if bits >> each - 1 & 1}
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        ignored.add(signal.SIGCHLD)
    return frozenset(ignored)


def ignore_again() -> None:
    """For the child, between `fork` and `exec`."""
    for number in ignored_by_caller():
        signal.signal(number, signal.SIG_IGN)
