"""What `check` and `fix` share: their options, and the way from images or a command to a verdict."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from keepmark.cli.options import add_map, add_policy
from keepmark.errors import KeepmarkError
from keepmark.gate.check import Check, Gate, check_units
from keepmark.gate.policies import Policies
from keepmark.gate.prediction import Prediction, compare
from keepmark.model.findings import Finding, Severity
from keepmark.policy.baseline import write_baseline
from keepmark.query.items import LinkedImage
from keepmark.query.opening import is_linked_elf, open_image
from keepmark.record.locate import NoRecordError, open_record

NOT_PREDICTED = ("budget", "exports", "plugins", "confine")  # keys of the policy that need a real image


class Outcome(NamedTuple):
    check: Check
    status: int = 0  # of the command
    prediction: Prediction | None = None


class _Checked(NamedTuple):
    images: list[LinkedImage]
    others: list[Finding]  # about the build, and no one image
    left_behind: dict[str, str]
    probes: list[str]
    status: int
    in_failed_compiles: Sequence[Finding] = ()
    failed_links: Sequence[str] = ()


def add_gate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="+",
        metavar="IMAGE | -- COMMAND",
        help="a linked file or its record, or a build to run first",
    )
    parser.add_argument(
        "--as-linker",
        metavar="LINKER",
        help="predict the findings with bfd, gold, lld or mold; add -VERSION to choose one",
    )
    add_policy(parser)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="a shared library that the image loads: check that the image exports what it needs",
    )
    parser.add_argument(
        "--image-only", action="store_true", help="check only what needs no record, and list what was skipped"
    )
    add_map(parser)
    parser.add_argument("--strict", action="store_true", help="make notes errors")
    parser.add_argument("--all", action="store_true", help="leave nothing out: show harmless findings too")
    parser.add_argument("--baseline", metavar="FILE", help="pass the findings that this file lists")
    parser.add_argument(
        "--exit-zero", action="store_true", help="exit with 0 in spite of errors among the findings"
    )


def command_of(arguments: argparse.Namespace) -> list[str] | None:
    """argparse drops the `--`, so only the words as they were typed tell a command from images."""
    if "--" not in sys.argv:
        return None
    command = sys.argv[sys.argv.index("--") + 1 :]
    if len(arguments.subject) > len(command):
        raise KeepmarkError("give an image or `-- COMMAND`, not both")
    return command


def run_gate(arguments: argparse.Namespace, new_baseline: str | None = None) -> Outcome:
    if arguments.image_only and arguments.as_linker:
        raise KeepmarkError("--as-linker needs the record of a link, so it cannot go with --image-only")
    if command := command_of(arguments):
        from keepmark.gate.build import build_folders

        policies = Policies(arguments.policy, arguments.plugin, build_folders(command))
        images, others, left_behind, probes, status, suspects, hidden = _built(command)
        if status:  # What a failed build did not reach is no fault of the policy.
            policies.is_partial = True
    else:
        policies = Policies(arguments.policy, arguments.plugin)
        images, others, left_behind, probes, status, suspects, hidden = _Checked(
            _named(arguments), [], {}, [], 0
        )
    recorded = images
    if arguments.as_linker:
        images = [_as_linked_by(images, arguments.as_linker)]
    without = NOT_PREDICTED if arguments.as_linker else ()
    gate = Gate(images, policies, others, image_only=arguments.image_only, without=without)
    if new_baseline and not status:
        write_baseline(new_baseline, gate.actionable)
    baseline = arguments.baseline or (None if status else new_baseline)
    found = gate.verdict(strict=arguments.strict, baseline=baseline, shows_all=arguments.all)
    failed = {each.name for each in images if each.failure}
    errors = (each for each in found.findings if each.severity == Severity.ERROR)
    is_unexplained = bool(status) and not any(each.image in failed or each in suspects for each in errors)
    found = replace(found, left_behind=left_behind, probes=probes, is_failure_unexplained=is_unexplained)
    found = replace(found, failed_links=hidden)
    if not arguments.as_linker:
        return Outcome(found, status)
    prefix = f"predicted for {images[0].linker.title}: "
    findings = [each._replace(message=prefix + each.message) for each in found.findings]
    return Outcome(replace(found, findings=findings), status, compare(recorded[0], images[0]))


def _named(arguments: argparse.Namespace) -> list[LinkedImage]:
    images = []
    for path in arguments.subject:
        try:
            record = (
                open_image(path, arguments.map, arguments.script)
                if arguments.image_only
                else open_record(path)
            )
        except NoRecordError as error:
            if is_linked_elf(path):
                raise KeepmarkError(f"{error}; `--image-only` checks what the image alone shows") from error
            raise
        images.append(LinkedImage(record, [path]))
    return images


def _as_linked_by(images: list[LinkedImage], name: str) -> LinkedImage:
    from keepmark.analysis.replay import as_linked_by
    from keepmark.watch.link.installed import linker_named

    if len(images) != 1:
        raise KeepmarkError(f"--as-linker needs one image, not {len(images)}; name the one to predict")
    return LinkedImage(as_linked_by(images[0].record, linker_named(name, images[0].linker)), images[0].names)


def _built(command: list[str]) -> _Checked:
    from keepmark.gate.build import Build
    from keepmark.watch import journal
    from keepmark.watch.command import Tool, parse
    from keepmark.watch.run import run_command

    build = Build()
    with journal.keeping() as folder:
        with _output_to_stderr():
            status = run_command(command)
        noted = journal.read(folder)
        build.add_links(noted.records, noted.unrecorded, has_failed=bool(status))
        if not status and parse(command).tool is Tool.OTHER:
            build.add_untouched(command, noted.units, noted.looked_at)
    images, remainder = build.images, build.coverage.remainder
    if not (status or images or remainder or noted.units):
        raise KeepmarkError("the command compiled and linked nothing; clean the build, or name its image")
    linked = {unit for image in images for unit in image.units}
    unlinked = check_units(unit for unit in noted.units if unit not in linked) + build.in_unlinked
    suspects = check_units(noted.failed)
    hidden = [] if status else build.failed_links
    return _Checked(images, remainder + unlinked, build.left_behind, build.probes, status, suspects, hidden)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Standard output is for the report alone."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
