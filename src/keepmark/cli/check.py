"""List what was lost or cannot work, each with its reason and a fix. Exits with 1 on an error.

Also enforces the nearest keepmark.toml above the working folder, and above each image.

examples:
  keepmark check fw.elf
  keepmark check -- make -j8
  keepmark check fw.elf --strict --baseline keepmark-baseline.json
  keepmark check release.elf --image-only --map release.map
  keepmark check app --as-linker lld
  keepmark check --format json -- gcc -c table.c
"""

import argparse

from keepmark.checks.incomplete import unrecorded
from keepmark.cli.gating import Outcome, add_gate_arguments, run_gate
from keepmark.cli.options import joined_bases, print_basis
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import basis
from keepmark.gate.check import Check
from keepmark.record.locate import StaleRecordError
from keepmark.render.check import check_json, check_lines
from keepmark.render.documents import document
from keepmark.render.prediction import prediction_json, prediction_lines
from keepmark.render.sarif import check_sarif


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gate_arguments(parser)
    parser.add_argument("--format", choices=("text", "json", "sarif"), default="text")
    parser.add_argument(
        "--write-baseline", metavar="FILE", help="list today's findings in this file, and pass them"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.baseline and arguments.write_baseline:
        raise KeepmarkError("give --baseline or --write-baseline, not both")
    try:
        outcome = run_gate(arguments, arguments.write_baseline)
    except StaleRecordError as error:
        if arguments.format != "text":  # Whatever reads the report must see why there is none.
            print(_rendered(Outcome(Check([], [unrecorded(error.image, is_stale=True)])), arguments.format))
        raise KeepmarkError(f"{error} [incomplete]") from error
    found, status, _ = outcome
    print(_rendered(outcome, arguments.format))
    print_basis(joined_bases(basis(each.record) for each in found.checked), arguments.format)
    if found.is_failure_unexplained:
        raise KeepmarkError(
            f"the command failed with status {status}, and no mark explains it; see its messages"
        )
    return int(bool(status) or (found.has_errors and not arguments.exit_zero))


def _rendered(outcome: Outcome, form: str) -> str:
    check, _, prediction = outcome
    more = {"prediction": prediction_json(prediction)} if prediction else {}
    if form == "json":
        return document(check_json(check) | more, check.evidence)
    if form == "sarif":
        return check_sarif(check, more | ({"skipped": list(check.skipped)} if check.skipped else {}))
    return "\n".join([*check_lines(check), *(prediction_lines(prediction) if prediction else ())])
