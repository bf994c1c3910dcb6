"""Options that several commands share."""

import argparse
import sys
from collections.abc import Iterable

from keepmark.model.evidence import EvidenceKind
from keepmark.model.sizes import GROUPINGS

# Naming every symbol of a large link takes longer than linking it.
MOST_FOR_PROGRAMS = 3_000


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy", metavar="FILE", help="use this file in place of the nearest keepmark.toml"
    )


def add_image(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="the linked file, or its record")
    add_map(parser)


def add_map(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--map", metavar="FILE", help="the linker's map, for an ELF image that has no record")
    add_script(parser)


def note_unused(arguments: argparse.Namespace, *evidence: EvidenceKind) -> None:
    """Say so if a map or a script was given, and every image has a record."""
    for option in ("map", "script") if EvidenceKind.IMAGE not in evidence else ():
        if getattr(arguments, option):
            print(f"note: `--{option}` is not used, since a watched link has its own.", file=sys.stderr)


def add_script(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--script",
        metavar="FILE",
        help="the linker script, to name the regions of an image that has no record",
    )


def add_view(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=GROUPINGS, default="symbol", help="what a row is")
    parser.add_argument(
        "--depth",
        type=_count,
        metavar="N",
        help="use the first N levels of a directory or tree (default: all), or of a namespace (default: 1)",
    )
    parser.add_argument("--region", metavar="NAME", help="count only the bytes in this memory region")


def add_top(parser: argparse.ArgumentParser, for_people: int) -> None:
    parser.add_argument(
        "--top",
        type=_count,
        metavar="N",
        help=f"list the N largest; 0 for all (default: {for_people}; {MOST_FOR_PROGRAMS} in data formats)",
    )
    parser.set_defaults(top_for_people=for_people)


def most_rows(arguments: argparse.Namespace) -> int | None:
    if arguments.top is None:
        return MOST_FOR_PROGRAMS if arguments.format in ("json", "csv") else int(arguments.top_for_people)
    return int(arguments.top) or None


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def joined_bases(texts: Iterable[str | None]) -> str:
    """For several images: each line of theirs, once."""
    return "\n".join(dict.fromkeys(line for text in texts for line in (text or "").splitlines()))


def print_basis(text: str | None, form: str) -> None:
    """Say what an answer rests on: at its end if a person reads it, and beside it if a program does."""
    if text and form in ("text", "markdown"):
        print(f"\n{text}")
    elif text:
        print(f"keepmark: note: {text}", file=sys.stderr)
