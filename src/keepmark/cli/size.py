"""Show what each part of an image costs: its own bytes, and those that only it keeps.

examples:
  keepmark size fw.elf
  keepmark size fw.elf --by directory --region RAM --sort own
  keepmark size app --by archive --format csv --top 0
"""

import argparse
import sys

import keepmark
from keepmark.cli.options import add_image, add_top, add_view, most_rows, print_basis
from keepmark.model.sizes import ORDERS
from keepmark.render.documents import document
from keepmark.render.sizes import size_csv, size_json, size_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    add_view(parser)
    parser.add_argument("--sort", choices=ORDERS, default="retained", help="which size puts a row first")
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text")
    add_top(parser, for_people=25)


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    sizes = image.sizes(
        arguments.by,
        region=arguments.region,
        sort=arguments.sort,
        depth=arguments.depth,
        top=most_rows(arguments),
    )
    if arguments.format == "text":
        print(*size_lines(sizes), sep="\n")
    elif arguments.format == "json":
        print(document(size_json(sizes), sizes.evidence))
    else:
        print(size_csv(sizes), end="")
        if sizes.omitted.rows and arguments.top is None:
            print(
                f"keepmark: {sizes.omitted.rows:,} more rows are left out; `--top 0` lists all",
                file=sys.stderr,
            )
    print_basis(image.basis, arguments.format)
    return 0
