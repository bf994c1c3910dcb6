"""Show what each part of an image costs: its own bytes, and those that only it keeps.

examples:
  keepmark size fw.elf
  keepmark size fw.elf --by directory --region RAM --sort own
  keepmark size app --by archive --format csv --top 0
  keepmark size fw.elf --address-map --script board.ld
  keepmark size fw.elf --tree --region FLASH
  keepmark size fw.elf --without double snprintf
"""

import argparse
import sys

import keepmark
from keepmark.api import Image
from keepmark.cli.options import add_image, add_top, add_view, most_rows, note_unused, print_basis
from keepmark.errors import KeepmarkError
from keepmark.model.sizes import ORDERS
from keepmark.render.address_map import map_csv, map_json, map_lines
from keepmark.render.documents import document
from keepmark.render.sizes import size_csv, size_json, size_lines
from keepmark.render.tree import tree_csv, tree_json, tree_lines
from keepmark.render.without import saving_csv, saving_json, saving_lines

DEFAULTS = {"by": "symbol", "sort": "retained"}
LEAST_SHARE_FOR_PEOPLE = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    add_view(parser)
    parser.add_argument("--sort", choices=ORDERS, default="retained", help="which size puts a row first")
    question = parser.add_mutually_exclusive_group()
    question.add_argument("--tree", action="store_true", help="nest own sizes by directory, file and symbol")
    question.add_argument(
        "--without",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="say what would go if nothing referred to these names, globs or families of `ban`",
    )
    question.add_argument(
        "--address-map",
        action="store_true",
        help="list each region's sections, gaps, heap and stack in order",
    )
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text")
    add_top(parser, for_people=25)


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    note_unused(arguments, image.evidence)
    if arguments.without:
        _print_saving(image, arguments)
    elif arguments.tree:
        _print_tree(image, arguments)
    elif arguments.address_map:
        _print_map(image, arguments)
    else:
        _print_sizes(image, arguments)
    print_basis(image.basis, arguments.format)
    return 0


def _refuse(arguments: argparse.Namespace, question: str, *options: str) -> None:
    """An option that has no effect on the question would mislead."""
    for option in options:
        if getattr(arguments, option) != DEFAULTS.get(option):
            raise KeepmarkError(f"--{option} does not apply to {question}; leave it out")


def _print_saving(image: Image, arguments: argparse.Namespace) -> None:
    _refuse(arguments, "--without", "by", "sort", "depth", "region")
    saving = image.without(*arguments.without, top=most_rows(arguments))
    if arguments.format == "text":
        print(*saving_lines(saving), sep="\n")
    elif arguments.format == "json":
        print(document(saving_json(saving), saving.evidence))
    else:
        print(saving_csv(saving), end="")


def _print_tree(image: Image, arguments: argparse.Namespace) -> None:
    _refuse(arguments, "--tree", "by", "sort")
    is_summary = arguments.format == "text" and arguments.top is None
    tree = image.size_tree(
        region=arguments.region,
        depth=arguments.depth,
        top=most_rows(arguments),
        least_share=LEAST_SHARE_FOR_PEOPLE * is_summary,
    )
    if arguments.format == "text":
        print(*tree_lines(tree), sep="\n")
    elif arguments.format == "json":
        print(document(tree_json(tree), tree.evidence))
    else:
        print(tree_csv(tree), end="")


def _print_map(image: Image, arguments: argparse.Namespace) -> None:
    _refuse(arguments, "--address-map", "by", "sort", "depth", "top")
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
