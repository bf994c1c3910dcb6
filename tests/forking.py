"""The real command line, in a process that is forked from one which has imported keepmark already.

Imports take most of the time of a small command, and the tests run many thousands.
"""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
from tempfile import NamedTemporaryFile

import keepmark

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Threads and fork do not mix.
CONTEXT = multiprocessing.get_context("forkserver")
PACKAGES = ("cli", "checks", "render", "analysis", "watch/link", "watch/compile", "watch", "machine")
CONTEXT.set_forkserver_preload(
    [
        each.name
        for package in PACKAGES
        for each in pkgutil.iter_modules(
            [os.path.join(keepmark.__path__[0], package)], f"keepmark.{package.replace('/', '.')}."
        )
    ]
)


def run_keepmark(argv, cwd, timeout):
    with NamedTemporaryFile("r", errors="replace") as out, NamedTemporaryFile("r", errors="replace") as err:
        child = CONTEXT.Process(target=_be_command, args=(argv, cwd, dict(os.environ), out.name, err.name))
        child.start()
        child.join(timeout)
        if child.is_alive():
            child.kill()
            raise subprocess.TimeoutExpired(argv, timeout)
        return subprocess.CompletedProcess(argv, child.exitcode, out.read(), err.read())


def _be_command(argv, cwd, environment, *outputs):
    from keepmark.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv = argv
    sys.exit(main())
