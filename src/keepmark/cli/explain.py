"""Describe a cause or a finding's code. With no CODE, list them all.

example:
  keepmark explain start-stop-gc
"""

import argparse
from difflib import get_close_matches

from keepmark.checks.table import CODES
from keepmark.errors import KeepmarkError
from keepmark.render.text import description_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?")


def run(arguments: argparse.Namespace) -> int:
    code = arguments.code
    if code is None:
        print(*(f"{each:24}{description.summary}" for each, description in CODES.items()), sep="\n")
    elif code in CODES:
        print(*description_lines(CODES[code]), sep="\n")
    else:
        near = get_close_matches(code, CODES, n=1)
        hint = f"did you mean {near[0]}?" if near else "`keepmark explain` lists them"
        raise KeepmarkError(f"no code is named {code!r}; {hint}")
    return 0
