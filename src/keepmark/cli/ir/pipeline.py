"""Running passes for `ir opt` and `ir link`."""

from __future__ import annotations

import argparse
import sys
from contextlib import AbstractContextManager, redirect_stdout

from keepmark import ir
from keepmark.cli.ir import common
from keepmark.errors import KeepmarkError
from keepmark.ir.matching import Symbols, readable
from keepmark.ir.output import is_bitcode_name
from keepmark.ir.passes.registry import PASSES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--passes", metavar="LIST", help=f"separated by commas: {', '.join(PASSES)}, or FILE.py:CLASS"
    )
    parser.add_argument("--remarks", action="store_true", help="say what each pass did, on standard error")
    group = parser.add_argument_group(
        "removing dead globals (with no --passes, these run upgrade,internalize,global-dce)"
    )
    group.add_argument(
        "--export", action="append", default=[], metavar="NAME", help="a name or glob to keep visible"
    )
    group.add_argument(
        "--exports", action="append", default=[], metavar="FILE", help="such names, one on each line"
    )
    group.add_argument(
        "--drop-annotated", action="store_true", help="an annotation alone does not keep its value"
    )
    group.add_argument(
        "--why", action="append", default=[], metavar="NAME", help="show what kept this global"
    )


def _names_in(path: str) -> list[str]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as lines:
        return [name for name in map(str.strip, lines) if name and not name.startswith("#")]


class Pipeline:
    def __init__(self, arguments: argparse.Namespace) -> None:
        if not (arguments.output or arguments.why or arguments.verify or arguments.remarks):
            raise KeepmarkError("say where to write the result with -o OUT, or -o - for standard output")
        self._arguments = arguments
        self.exports: list[str] = arguments.export + [
            name for path in arguments.exports for name in _names_in(path)
        ]
        self.document: dict[str, object] = {}
        self._passes = arguments.passes or ""
        if arguments.passes is None and (arguments.export or arguments.exports):
            self._passes = "upgrade,internalize,global-dce"
        elif arguments.passes is None and (arguments.why or arguments.drop_annotated):
            self._passes = "global-dce"

    @property
    def only_writes_text(self) -> bool:
        arguments = self._arguments
        if self._passes or self.exports or arguments.why or arguments.verify or not arguments.output:
            return False
        return bool(arguments.emit == "text" if arguments.emit else not is_bitcode_name(arguments.output))

    def finish(self, module: ir.Module) -> int:
        arguments = self._arguments
        symbols = Symbols(module.globals)
        for pattern in self.exports:
            if not symbols.matching(pattern):
                common.say(f"warning: no global matches the export {pattern!r}")
        options = {"exports": tuple(self.exports), "drop_annotated": arguments.drop_annotated}
        passes = ir.parse_passes(self._passes, {key: value for key, value in options.items() if value})
        if arguments.why and not any(each.name == "global-dce" for each in passes):
            raise KeepmarkError("--why needs the pass global-dce")
        remarks, answers = [], list[dict[str, object]]()
        for each in passes:
            if arguments.why and each.name == "global-dce" and not answers:
                answers = self._explain(module, each)
            remarks += ir.run_passes(module, [each], remarks=arguments.remarks or arguments.format == "json")
        common.save(module, arguments)
        if arguments.remarks and arguments.format == "text":
            for remark in remarks:
                print(common.printable(str(remark)), file=sys.stderr)
        self.document |= {
            "remarks": [{"pass": r.pass_name, "subject": r.subject, "message": r.message} for r in remarks],
            "definitions": answers,
        }
        self.print_document()
        return 0

    def _explain(self, module: ir.Module, dce: ir.Pass) -> list[dict[str, object]]:
        from keepmark.ir.passes.global_dce import GlobalDCE

        if not isinstance(dce, GlobalDCE):
            raise KeepmarkError("--why needs keepmark's own global-dce")
        liveness = dce.liveness(module)
        answers: list[dict[str, object]] = []
        paragraphs = []
        for value in common.choose(module.globals, self._arguments.why, "global"):
            name, chain = readable(value.name), liveness.chain(value.name)
            steps = [(edge, readable(symbol)) for edge, symbol in chain.steps] if chain else []
            lines = (
                chain._replace(steps=steps).lines() if chain else [f"{name} is removed: nothing reaches it"]
            )
            paragraphs.append("\n".join(map(common.printable, lines)))
            answers.append(
                {
                    "name": name,
                    "symbol": value.name,
                    "fate": "kept" if chain else "lost",
                    "cause": chain.root.label if chain else "unreferenced",
                    "chain": [{"name": step, "aliases": [], "edge": edge.label} for edge, step in steps],
                }
            )
        if self._arguments.format == "text":
            with self._beside_module():
                print("\n\n".join(paragraphs))
        return answers

    def _beside_module(self) -> AbstractContextManager[object]:
        """Reports move to standard error when the module has standard output."""
        return redirect_stdout(sys.stderr if self._arguments.output == "-" else sys.stdout)

    def print_document(self) -> None:
        if self._arguments.format == "json":
            with self._beside_module():
                common.print_json(**self.document)
