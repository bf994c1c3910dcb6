"""Checks random firmware twice, the second time with its script's symbols and output sections renamed."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from renaming import disagreement
from support import Project


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        with tempfile.TemporaryDirectory() as folder:
            if found := disagreement(Project(Path(folder)), seed):
                print(f"seed {seed}: {found}", flush=True)
                failures += 1
    print(
        f"{arguments.count - failures} of {arguments.count} programs have the right verdict under both names"
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
