"""Write one self-contained HTML file: what fills each region, the findings, and every symbol's chain and cut.

examples:
  keepmark report fw.elf -o fw.html
  keepmark report fw.elf --compare before.keepmark -o changes.html
  keepmark report fw.elf --without double snprintf -o fw.html
"""

import argparse
import os

from keepmark.cli.options import add_image, add_policy, print_basis
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import basis, has_references
from keepmark.explain.diff import diff
from keepmark.explain.stack import stacks_if_quick
from keepmark.explain.without import saving_without
from keepmark.files import replacing
from keepmark.gate.check import Gate
from keepmark.gate.policies import Policies
from keepmark.model.sizes import Saving
from keepmark.policy.bans import FAMILIES
from keepmark.policy.budgets import spending
from keepmark.query.calls import LARGE_LINK_EDGES
from keepmark.query.groups import View
from keepmark.query.image import Image
from keepmark.query.items import LinkedImage
from keepmark.query.opening import open_image
from keepmark.render.report import Answers, Comparison, report_html

MOST_CHANGES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument("-o", "--output", metavar="FILE.html", required=True)
    parser.add_argument("--compare", metavar="OLD", help="open with what changed since this image or record")
    parser.add_argument("--baseline", metavar="FILE", help="leave out the findings that this file lists")
    parser.add_argument(
        "--without",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="also show what would go if nothing referred to these names, globs or families of `ban`",
    )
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
        raise KeepmarkError(
            f"{arguments.output}: the report would replace the image, or another input; name another file"
        )
    for each in filter(None, (image, old)):
        each.record.require_layout()
    policies = Policies(arguments.policy)
    gate = Gate([image], policies, image_only=image.is_lone)
    answers = Answers(
        gate.verdict(baseline=arguments.baseline, shows_all=True),
        [one for each in policies.of(image) for one in spending(image, each.for_image(image.names))],
        _savings(image, arguments.without),
        _compared(arguments.compare, old, image) if old else None,
        stacks_if_quick(image, policies.on_stack(image)),
    )
    with replacing(arguments.output) as stream:
        stream.write(report_html(image, answers).encode())
    print_basis(basis(image.record), "html")
    return 0


def _savings(image: Image, asked: list[str]) -> list[tuple[list[str], Saving]]:
    """What was asked about; and then, unless the link is large, each family that it holds."""
    found = [(asked, saving_without(image, asked, FAMILIES, 0))] if asked else []
    is_small = len(image.record.referrers.referrer) <= LARGE_LINK_EDGES
    for family in FAMILIES if is_small and has_references(image.record) else ():
        if [family] != asked and (saving := saving_without(image, [family], FAMILIES, 0)).frees:
            found.append(([family], saving))
    return found


def _compared(name: str, old: Image, new: Image) -> Comparison:
    by_symbol, *by_group = (
        diff(old, new, View(by), MOST_CHANGES, whole_groups=True)
        for by in ("symbol", "directory", "archive", "section")
    )
    return Comparison(name, by_symbol, by_group)
