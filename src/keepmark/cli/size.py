"""Show what each part of an image costs: its own bytes, and those that only it keeps.

examples:
  keepmark size fw.elf
  keepmark size fw.elf --by directory --region RAM --sort own
  keepmark size app --by archive --format csv --top 0
  keepmark size fw.elf --address-map --script board.ld
"""

import argparse
import sys

import keepmark
from keepmark.api import Image
from keepmark.cli.options import add_image, add_top, add_view, most_rows, print_basis
from keepmark.errors import KeepmarkError
from keepmark.model.sizes import ORDERS
from keepmark.render.address_map import map_csv, map_json, map_lines
from keepmark.render.documents import document
from keepmark.render.sizes import size_csv, size_json, size_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    add_view(parser)
    parser.add_argument("--sort", choices=ORDERS, default="retained", help="which size puts a row first")
    parser.add_argument(
        "--address-map",
        action="store_true",
        help="list each region's sections, gaps, heap and stack in order",
    )
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text")
    add_top(parser, for_people=25)


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    (_print_map if arguments.address_map else _print_sizes)(image, arguments)
    print_basis(image.basis, arguments.format)
    return 0


def _print_map(image: Image, arguments: argparse.Namespace) -> None:
    if (arguments.by, arguments.sort, arguments.depth, arguments.top) != ("symbol", "retained", None, None):
        raise KeepmarkError(
            "--address-map lists all in order of address, so --by, --sort, --depth and --top do not apply"
        )
    regions = image.address_map(region=arguments.region)
    if arguments.format == "text":
        print(*map_lines(regions), sep="\n")
    elif arguments.format == "json":
        print(document(map_json(regions), image.evidence))
    else:
        print(map_csv(regions), end="")


def _print_sizes(image: Image, arguments: argparse.Namespace) -> None:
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
