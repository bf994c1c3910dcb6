"""Which files lie in a project, to tell what it builds itself from what it was given."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

MOST_FILES = 500_000  # a link in someone's home folder must not make the check crawl
SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".cache", ".venv", "node_modules"})


def files_under(folders: Iterable[str]) -> Iterator[str]:
    """Each file once, those nearest to the top of a folder first."""
    waiting, count = list(dict.fromkeys(map(os.path.normpath, folders))), 0
    tops = set(map(os.path.abspath, waiting))
    for folder in waiting:
        _, inner, names = next(os.walk(folder), (folder, [], []))
        yield from (os.path.normpath(os.path.join(folder, name)) for name in sorted(names))
        paths = (os.path.join(folder, name) for name in sorted(set(inner) - SKIPPED_FOLDERS))
        waiting += (path for path in paths if not os.path.islink(path) and os.path.abspath(path) not in tops)
        if (count := count + len(names)) > MOST_FILES:
            return


def checkout_top() -> Path | None:
    """Of the Git checkout that holds the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
