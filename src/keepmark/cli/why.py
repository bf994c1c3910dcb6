"""Say why a definition was lost, or which root keeps it and by what chain.

examples:
  keepmark why fw.elf _malloc_r
  keepmark why app 'dbg::dump_*' --format json
"""

import argparse
import sys

from keepmark.explain import lookup
from keepmark.explain.fates import Fates
from keepmark.explain.subjects import Catalogue
from keepmark.record.locate import open_record
from keepmark.render.documents import document, why_json
from keepmark.render.terminal import printable
from keepmark.render.text import why_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="the linked file, or its record")
    parser.add_argument("name", metavar="NAME", help="a source-level name, a linker symbol, or a glob")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(arguments: argparse.Namespace) -> int:
    catalogue = Catalogue(open_record(arguments.image))
    definitions = Fates(catalogue).describe_all(lookup.find(catalogue, arguments.name))
    suggestions = [] if definitions else lookup.near_matches(catalogue, arguments.name)
    if arguments.format == "json":
        print(document(why_json(definitions, suggestions)))
    elif definitions:
        print(*why_lines(definitions), sep="\n")
    else:
        hint = f"; did you mean {', '.join(suggestions)}?" if suggestions else ""
        print(
            printable(f"keepmark: nothing named {arguments.name} is defined in this link{hint}"),
            file=sys.stderr,
        )
    return 0 if definitions else 1
