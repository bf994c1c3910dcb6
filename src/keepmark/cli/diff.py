"""Compare two links: what appeared and by which edge, what vanished and why, and what changed size or fate.

To keep the old link, copy its record to another name before you build again. When a link fails, keepmark
keeps the last good record itself.

examples:
  keepmark diff old.keepmark fw.elf
  keepmark diff fw.elf
  keepmark diff main/app branch/app --by directory --format markdown
  keepmark diff old.keepmark fw.elf --max-growth 2KiB --max-growth RAM=1%
"""

import argparse
import os

import keepmark
from keepmark.cli.options import (
    add_policy,
    add_script,
    add_top,
    add_view,
    joined_bases,
    most_rows,
    note_unused,
    print_basis,
)
from keepmark.errors import KeepmarkError
from keepmark.model.evidence import EvidenceKind
from keepmark.model.sizes import CHANGE_ORDERS
from keepmark.policy.model import TOTAL
from keepmark.record.container import LAST_GOOD, SUFFIX
from keepmark.render.diff import diff_json, diff_lines, diff_markdown
from keepmark.render.documents import document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a linked file, or its record")
    parser.add_argument(
        "new",
        metavar="NEW",
        nargs="?",
        help="without it, OLD is a failed link, compared with the last good one",
    )
    parser.add_argument(
        "--map",
        action="append",
        default=[],
        metavar="FILE",
        help="the linker's map, for an ELF image that has no record; for two such, OLD's and then NEW's",
    )
    add_script(parser)
    add_view(parser)
    parser.add_argument(
        "--sort",
        choices=CHANGE_ORDERS,
        default="change",
        help="what puts a changed row first: its change either way, its growth, or its new size",
    )
    parser.add_argument(
        "--max-growth",
        action="append",
        default=[],
        metavar="[REGION=]AMOUNT",
        help="exit with 1 if the total, or a region, grew by more: 512, 2KiB or 1.5%%; may be repeated",
    )
    parser.add_argument("--stack", action="store_true", help="compare stack depths even in a large firmware")
    add_policy(parser)
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")
    add_top(parser, for_people=15)


def run(arguments: argparse.Namespace) -> int:
    paths = (arguments.old, arguments.new) if arguments.new else (_last_good(arguments.old), arguments.old)
    maps = list(arguments.map)
    if len(maps) > 2:
        raise KeepmarkError("--map is given more than twice; give one for each image that has no record")
    new = keepmark.open(paths[1], map=maps[-1] if maps else None, script=arguments.script)
    maps = maps[:-1] if new.evidence is EvidenceKind.IMAGE else maps
    old = keepmark.open(paths[0], map=maps[0] if maps else None, script=arguments.script)
    note_unused(arguments, old.evidence, new.evidence)
    found = old.diff(
        new,
        arguments.by,
        region=arguments.region,
        depth=arguments.depth,
        sort=arguments.sort,
        top=most_rows(arguments),
        max_growth=_limits(arguments.max_growth),
        stack=arguments.stack,
        policy=arguments.policy,
    )
    if arguments.format == "json":
        print(document(diff_json(found), found.evidence))
    else:
        print(*(diff_markdown if arguments.format == "markdown" else diff_lines)(found), sep="\n")
    print_basis(joined_bases([old.basis, new.basis]), arguments.format)
    return int(bool(found.exceeded))


def _last_good(image: str) -> str:
    if not os.path.exists(path := image.removesuffix(SUFFIX) + LAST_GOOD):
        raise KeepmarkError(f"{image}: name a second link; one is enough only if it failed after a good one")
    return path


def _limits(given: list[str]) -> dict[str, str]:
    limits = {}
    for region, equals, amount in (each.rpartition("=") for each in given):
        if equals and not region:
            raise KeepmarkError(
                f"--max-growth ={amount} names no region; write one before `=`, or leave `=` out"
            )
        if (region := region or TOTAL) in limits:
            raise KeepmarkError(f"--max-growth is given twice for {region}; keep one")
        limits[region] = amount
    return limits
