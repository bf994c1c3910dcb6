"""Say why a definition was lost; or which root keeps it, by what chain, and where to cut.

examples:
  keepmark why fw.elf _malloc_r
  keepmark why app 'dbg::dump_*' --format json
  keepmark why fw.elf _malloc_r --all --format dot | dot -Tsvg > why.svg
"""

import argparse
import sys

from keepmark.explain.why import why
from keepmark.query import lookup
from keepmark.query.image import Image
from keepmark.record.locate import open_record
from keepmark.render.documents import document
from keepmark.render.dot import why_dot
from keepmark.render.terminal import printable
from keepmark.render.why import why_json, why_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="the linked file, or its record")
    parser.add_argument("name", metavar="NAME", help="a source-level name, a linker symbol, or a glob")
    parser.add_argument("--format", choices=("text", "json", "dot"), default="text")
    parser.add_argument(
        "--all", action="store_true", help="list each root and direct referrer, and search with no limit"
    )


def run(arguments: argparse.Namespace) -> int:
    image = Image(open_record(arguments.image))
    answer = why(image, arguments.name, is_thorough=arguments.all)
    definitions = answer.definitions
    suggestions = [] if definitions else lookup.near_matches(image.catalogue, arguments.name)
    if arguments.format == "json":
        print(document(why_json(answer, suggestions)))
    elif definitions:
        print(*(why_dot if arguments.format == "dot" else why_lines)(answer), sep="\n")
    else:
        hint = f"; did you mean {', '.join(suggestions)}?" if suggestions else ""
        print(
            printable(f"keepmark: nothing named {arguments.name} is defined in this link{hint}"),
            file=sys.stderr,
        )
    return 0 if definitions else 1
