"""The workers of one whole build, which spare each step the start of Python and of libclang.

A step connects to a socket in the build's private folder, and has a worker to itself until it ends. Workers
are forked as steps need them, and are all waited for when the build ends, so their CPU time counts as ours.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from keepmark.watch.settings import Settings

# As in interposer.c. Each has workers of its own, so that none needs both libclang and a link's tables.
SOCKET_NAMES = ("compiles", "links")
# Seconds. A build's memory often peaks in its last link, and idle workers should not add to that.
LONGEST_IDLE = 1.0

Idle = dict[socket.socket, float]  # workers in the order in which they became free, and when each is to end


@contextmanager
def serving(folder: str, settings: Settings, defaults: Mapping[str, str]) -> Iterator[None]:
    """Serve steps within the block. Where no socket can be made, each step starts Python for itself."""
    lifeline, far_end = socket.socketpair()
    pool = 0

    def dispatch() -> None:
        lifeline.close()
        _dispatch(listeners, far_end, settings, defaults)

    with ExitStack() as stack, far_end, suppress(OSError):
        listeners = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in SOCKET_NAMES]
        for listener, name in zip(listeners, SOCKET_NAMES, strict=True):
            listener.bind(os.path.join(folder, name))
            listener.listen(socket.SOMAXCONN)
        pool = _fork(dispatch)
    try:
        yield
    finally:
        lifeline.close()  # so does the system, if we are killed
        if pool:
            os.waitpid(pool, 0)


def _fork(task: Callable[[], None]) -> int:
    child = os.fork()
    if not child:
        try:
            task()
        finally:
            os._exit(0)
    return child


def _dispatch(
    listeners: list[socket.socket], lifeline: socket.socket, settings: Settings, defaults: Mapping[str, str]
) -> None:
    gc.disable()
    _detach_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    workers: dict[socket.socket, int] = {}
    # By listener. The last is used first, since it has loaded the most.
    idle: dict[socket.socket, Idle] = {listener: {} for listener in listeners}
    queue_of: dict[socket.socket, Idle] = {}  # by worker

    def start_worker() -> socket.socket:
        from keepmark.watch.worker import work

        def task() -> None:
            for inherited in (*listeners, lifeline, ours, step, *workers):
                inherited.close()
            work(theirs, settings, defaults)

        gc.freeze()
        ours, theirs = socket.socketpair()
        with theirs:
            workers[ours] = _fork(task)
        return ours

    try:
        with select.epoll() as events:
            watched = {each.fileno(): each for each in (*listeners, lifeline)}
            for number in watched:
                events.register(number, select.EPOLLIN)
            while (ready := watched[_next_event(events, idle.values())]) is not lifeline:
                if ready in idle:
                    with ready.accept()[0] as step, suppress(OSError):  # the step then does without
                        if queue := idle[ready]:
                            worker, _ = queue.popitem()
                        else:
                            worker = start_worker()
                            watched[worker.fileno()], queue_of[worker] = worker, queue
                            events.register(worker, select.EPOLLIN)
                        socket.send_fds(worker, [b"."], [step.fileno()])
                elif _is_alive(ready):
                    queue_of[ready][ready] = time.monotonic() + LONGEST_IDLE
                else:
                    events.unregister(ready)
                    queue_of.pop(ready).pop(ready, None)
                    os.waitpid(workers.pop(ready), 0)
                    ready.close()
    finally:
        for listener in listeners:
            listener.close()
        for worker, pid in workers.items():
            worker.close()
            os.kill(pid, signal.SIGTERM)
        for pid in workers.values():
            os.waitpid(pid, 0)


def _next_event(events: "select.epoll", queues: Collection[Idle]) -> int:
    """The descriptor that is ready. Meanwhile it hangs up on each worker whose time is up."""
    while True:
        now = time.monotonic()
        for queue in queues:
            for worker in [worker for worker, end in queue.items() if end <= now]:
                del queue[worker]
                worker.shutdown(socket.SHUT_WR)
        timeout = min((end - now for queue in queues for end in queue.values()), default=None)
        for number, _ in events.poll(timeout, maxevents=1):
            return number


def _is_alive(worker: socket.socket) -> bool:
    """A worker sends one byte each time that it is free again."""
    with suppress(OSError):
        return bool(worker.recv(1))
    return False


def _detach_streams() -> None:
    """Whoever reads the build's output must not wait for us, and what we inherited must not be flushed."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)
    for name, number in (("stdout", 1), ("stderr", 2)):
        stream = open(number, "w", buffering=1, errors="surrogateescape", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
