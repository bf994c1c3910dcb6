"""Write one self-contained HTML file: what fills each region, the findings, and every symbol's chain and cut.

examples:
  keepmark report fw.elf -o fw.html
  keepmark report fw.elf --compare before.keepmark -o changes.html
"""

import argparse
import os

from keepmark.cli.options import add_image, add_policy, print_basis
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import basis
from keepmark.explain.diff import diff
from keepmark.explain.stack import stacks_if_quick
from keepmark.files import replacing
from keepmark.gate.check import Gate
from keepmark.gate.policies import Policies
from keepmark.query.groups import View
from keepmark.query.image import Image
from keepmark.query.items import LinkedImage
from keepmark.query.opening import open_image
from keepmark.render.report import Comparison, report_html

MOST_CHANGES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument("-o", "--output", metavar="FILE.html", required=True)
    parser.add_argument("--compare", metavar="OLD", help="open with what changed since this image or record")
    parser.add_argument("--baseline", metavar="FILE", help="leave out the findings that this file lists")
    add_policy(parser)


def run(arguments: argparse.Namespace) -> int:
    image = LinkedImage(open_image(arguments.image, arguments.map, arguments.script), [arguments.image])
    old = Image(open_image(arguments.compare, None, arguments.script)) if arguments.compare else None
    inputs = [
        arguments.image,
        arguments.map,
        arguments.script,
        arguments.compare,
        arguments.policy,
        arguments.baseline,
    ]
    inputs += (path for each in (image, old) if each for path in (each.record.path, each.record.image_path))
    if os.path.realpath(arguments.output) in (os.path.realpath(path) for path in inputs if path):
        raise KeepmarkError(f"{arguments.output}: the report would replace the image, or another input")
    for each in filter(None, (image, old)):
        each.record.require_layout()
    gate = Gate([image], Policies(arguments.policy), image_only=image.is_lone)
    found = gate.verdict(baseline=arguments.baseline, shows_all=True)
    comparison = _compared(arguments.compare, old, image) if old else None
    stacks = stacks_if_quick(image, Policies(arguments.policy).on_stack(image))
    with replacing(arguments.output) as stream:
        stream.write(report_html(image, found, comparison, stacks).encode())
    print_basis(basis(image.record), "html")
    return 0


def _compared(name: str, old: Image, new: Image) -> Comparison:
    by_symbol, *by_group = (
        diff(old, new, View(by), MOST_CHANGES) for by in ("symbol", "directory", "archive", "section")
    )
    return Comparison(name, by_symbol, by_group)
