"""Describe a cause or a finding's code. With no CODE, list them all by symptom.

examples:
  keepmark explain
  keepmark explain start-stop-gc
"""

import argparse
from difflib import get_close_matches

from keepmark.errors import KeepmarkError
from keepmark.render.codes import EXPLAINED, description_lines, list_lines, markdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?", help="the word in brackets that ends a finding")
    parser.add_argument("--format", choices=("text", "markdown"), default="text")


def run(arguments: argparse.Namespace) -> int:
    code = arguments.code
    if code is not None and code not in EXPLAINED:
        near = get_close_matches(code, EXPLAINED, n=1)
        hint = f"did you mean {near[0]}?" if near else "`keepmark explain` lists them"
        raise KeepmarkError(f"no code is named {code!r}; {hint}")
    if arguments.format == "markdown":
        print(markdown(code and [EXPLAINED[code]]))
    else:
        print(*(description_lines(EXPLAINED[code]) if code else list_lines()), sep="\n")
    return 0
