"""Print the folder that holds keepmark.h.

example:
  keepmark run --enforce -- cc -I"$(keepmark include)" -c table.c
"""

import argparse
from importlib.resources import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    print(files("keepmark") / "include")
    return 0
