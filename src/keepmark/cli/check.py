"""List the marks that were lost, with the stage, the reason and a fix. Exits with 1 on an error.

Also enforces keepmark.toml, if the working folder or one above it has one.

examples:
  keepmark check fw.elf
  keepmark check -- make -j8
  keepmark check fw.elf --strict --baseline keepmark-baseline.json
  keepmark check release.elf --image-only --map release.map
  keepmark check app --as-linker lld
  keepmark check --format json -- gcc -c table.c
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from keepmark.checks.gate import Check, check, check_units
from keepmark.checks.incomplete import unrecorded
from keepmark.checks.prediction import Prediction, compare
from keepmark.cli.options import add_map, add_policy, print_basis
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import basis
from keepmark.model.findings import Finding
from keepmark.policy.baseline import write_baseline
from keepmark.policy.model import Policy
from keepmark.policy.reader import find_policy
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image
from keepmark.query.opening import is_linked_elf, open_image
from keepmark.record.locate import NoRecordError, StaleRecordError, open_record
from keepmark.record.reader import Record
from keepmark.render.check import check_json, check_lines
from keepmark.render.documents import document
from keepmark.render.prediction import prediction_json, prediction_lines
from keepmark.render.sarif import check_sarif


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="+",
        metavar="IMAGE | -- COMMAND",
        help="a linked file or its record, or a build to run first",
    )
    parser.add_argument("--format", choices=("text", "json", "sarif"), default="text")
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
    parser.add_argument("--all", action="store_true", help="also show the notes that ask for nothing")
    baseline = parser.add_mutually_exclusive_group()
    baseline.add_argument("--baseline", metavar="FILE", help="pass the findings that this file lists")
    baseline.add_argument(
        "--write-baseline", metavar="FILE", help="list today's findings in this file, and pass them"
    )
    parser.add_argument(
        "--exit-zero", action="store_true", help="exit with 0 in spite of errors among the findings"
    )


def run(arguments: argparse.Namespace) -> int:
    policy, status, prediction = (
        find_policy(arguments.policy)._replace(plugins=tuple(arguments.plugin)),
        0,
        None,
    )
    others: list[Finding] = []
    if arguments.image_only and arguments.as_linker:
        raise KeepmarkError("--as-linker needs the record of a link, so it cannot go with --image-only")
    if "--" in sys.argv:
        command = sys.argv[sys.argv.index("--") + 1 :]
        if len(arguments.subject) > len(command):
            raise KeepmarkError("give an image or `-- COMMAND`, not both")
        status, records, others = _run_command(command)
    else:
        records = _open_records(arguments)
    images = [
        Image(each, shown_path(each.image_path, os.getcwd())) if len(records) > 1 else Image(each)
        for each in records
    ]
    if arguments.write_baseline and not status:
        write_baseline(
            arguments.write_baseline,
            check(images, policy, others, image_only=arguments.image_only).for_baseline,
        )
    baseline = arguments.baseline or (None if status else arguments.write_baseline)
    gate = partial(
        check,
        others=others,
        strict=arguments.strict,
        baseline=baseline,
        shows_all=arguments.all,
        image_only=arguments.image_only,
    )
    if arguments.as_linker:
        found, prediction = _predict(images, arguments.as_linker, policy, gate)
    else:
        found = gate(images, policy)
    print(_rendered(found, prediction, arguments.format))
    print_basis(" ".join(dict.fromkeys(filter(None, map(basis, records)))), arguments.format)
    if status and not found.has_errors:
        raise KeepmarkError(f"the command failed with status {status}, and no mark explains it")
    return int(bool(status) or (found.has_errors and not arguments.exit_zero))


def _open_records(arguments: argparse.Namespace) -> list[Record]:
    form, records = arguments.format, []
    try:
        for path in arguments.subject:
            records.append(
                open_image(path, arguments.map, arguments.script)
                if arguments.image_only
                else open_record(path)
            )
    except NoRecordError as error:
        if is_linked_elf(path):
            raise KeepmarkError(f"{error}; `--image-only` checks what the image alone shows") from error
        raise
    except StaleRecordError as error:  # whatever reads the report must see why there is none
        if form != "text":
            print(_rendered(Check([], [unrecorded(error.image, is_stale=True)]), None, form))
        raise KeepmarkError(f"{error} [incomplete]") from error
    return records


def _predict(
    images: list[Image], name: str, policy: Policy, gate: Callable[..., Check]
) -> tuple[Check, Prediction]:
    from keepmark.analysis.replay import as_linked_by
    from keepmark.watch.link.installed import linker_named

    if len(images) != 1:
        raise KeepmarkError(f"--as-linker needs one image, not {len(images)}")
    record = images[0].record
    predicted = Image(as_linked_by(record, linker_named(name, record.linker)))
    # Sizes and exports are not predicted.
    found = gate(
        [predicted], policy.for_image(record.image_path)._replace(budget={}, image={}, exports=(), plugins=())
    )
    prefix = f"predicted for {predicted.record.linker.title}: "
    findings = [finding._replace(message=prefix + finding.message) for finding in found.findings]
    return replace(found, findings=findings), compare(images[0], predicted)


def _rendered(check: Check, prediction: Prediction | None, form: str) -> str:
    more = {"prediction": prediction_json(prediction)} if prediction else {}
    if form == "json":
        return document(check_json(check) | more, check.evidence)
    if form == "sarif":
        return check_sarif(check, more | ({"skipped": list(check.skipped)} if check.skipped else {}))
    return "\n".join([*check_lines(check), *(prediction_lines(prediction) if prediction else ())])


def _run_command(command: list[str]) -> tuple[int, list[Record], list[Finding]]:
    """Its status and records, and the findings about what was not linked."""
    from keepmark.checks.build_tree import build_folder, left_alone
    from keepmark.watch import journal
    from keepmark.watch.command import Tool, parse
    from keepmark.watch.run import run_command

    if not command:
        raise KeepmarkError("no command follows --")
    with journal.keeping() as folder, _output_to_stderr():
        status = run_command(command)
        noted = journal.read(folder)
    records = [Record(path) for path in noted.records if os.path.exists(path)]
    if not status:  # the build expected those links to fail, as when it tries out an option
        records = [record for record in records if not record.failure]
    unchecked: list[Finding] = []
    if not status and parse(command).tool is Tool.OTHER:
        untouched, unchecked = left_alone(build_folder(command), records)
        records += untouched
    if not (status or records or unchecked or noted.units):
        raise KeepmarkError("the command compiled and linked nothing; clean the build, or name its image")
    linked = {unit for record in records for _, unit, _ in record.compiled}
    unlinked = check_units(unit for unit in noted.units if unit not in linked)
    return status, records, unchecked + unlinked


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
