"""List attributes, or edit them and write the module to OUT.

examples:
  keepmark ir attrs a.ll --function 'fft_*' --add target-cpu=haswell --enable-feature avx512f -o b.ll
  keepmark ir attrs a.ll --annotated slow --add cold --remove 'target-*' -o b.ll
  keepmark ir attrs a.ll --function copy --on param:0 --add noalias --add 'align 16' -o b.ll
"""

import argparse
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from keepmark import ir
from keepmark.cli.ir import common
from keepmark.errors import KeepmarkError
from keepmark.ir.core.targets import CPU, READ_BY_BACK_END, as_llvm_reads, check_mode, switched_feature
from keepmark.ir.matching import Symbols, matches_text
from keepmark.ir.syntax.keywords import ATTRIBUTES, ON_ONE_PARAMETER, contradictions

_G = TypeVar("_G")
_PLACE = re.compile(r"function|return|param:[0-9]{1,9}|calls(?::.+)?")
_NEED_SIGNATURE = (*ON_ONE_PARAMETER, "allocsize", "elementtype", "immarg", "inalloca", "jumptable")


class Row(NamedTuple):
    owner: ir.Global
    place: str
    attributes: ir.Attributes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input(parser)
    group = parser.add_argument_group("choosing (default: list everything, edit every defined function)")
    for flag, metavar, text in [
        ("--function", "GLOB", "functions with this symbol or source-level name"),
        ("--variable", "GLOB", "global variables, likewise"),
        ("--annotated", "TEXT", "only what has an annotation that matches this glob"),
    ]:
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    group.add_argument(
        "--on",
        metavar="PLACE",
        help="function, return, param:N (from 0), calls, or calls:GLOB for some callees",
    )
    group = parser.add_argument_group("editing")
    group.add_argument(
        "--add", "--set", action="append", default=[], metavar="ATTRIBUTE", help="KEY, KEY=VALUE, or as in IR"
    )
    group.add_argument("--remove", action="append", default=[], metavar="KEY", help="a key, or a glob")
    for verb, text in [("enable", "as +NAME"), ("disable", "as -NAME"), ("remove", "neither way")]:
        group.add_argument(
            f"--{verb}-feature",
            action="extend",
            type=lambda names: names.split(","),
            default=[],
            metavar="NAMES",
            help=f"in target-features {text}",
        )
    parser.add_argument("--groups", action="store_true", help="list the attribute groups instead")
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.on and not _PLACE.fullmatch(arguments.on):
        raise KeepmarkError(
            f"--on takes function, return, param:N, calls or calls:GLOB, not {arguments.on!r}"
        )
    features = arguments.enable_feature + arguments.disable_feature + arguments.remove_feature
    is_editing = bool(arguments.add or arguments.remove or features)
    module = common.load(arguments, is_editing)
    place = arguments.on or ("function" if is_editing else None)
    rows = [row for owner in _owners(module, arguments, is_editing) for row in _rows(owner, place)]
    if arguments.on and not rows:
        raise common.NoMatchError(f"none of the chosen functions has the place {arguments.on}")
    if is_editing:
        with _keeping_vector_calls(module, arguments):
            _edit(rows, arguments)
    if not common.save(module, arguments):
        _list(module, rows, arguments)
    return 0


@contextmanager
def _keeping_vector_calls(module: ir.Module, arguments: argparse.Namespace) -> Iterator[None]:
    changes = (
        arguments.enable_feature,
        arguments.disable_feature,
        arguments.remove_feature,
        arguments.remove,
    )
    if not (any(changes) or any(map(_is_for_back_end, arguments.add))):
        yield
        return
    from keepmark.ir.core.callees import vector_mismatches

    before = vector_mismatches(module)
    yield
    if pairs := sorted((caller.ref, callee.ref) for caller, callee in vector_mismatches(module) - before):
        caller, callee = pairs[0]
        raise ir.IRError(f"{caller} and {callee} would pass a wide vector in different ways: edit both alike")


def _owners(
    module: ir.Module, arguments: argparse.Namespace, is_editing: bool
) -> list[ir.Function | ir.Variable]:
    owners: list[ir.Function | ir.Variable] = [
        *_chosen(module, module.functions, arguments.function, "function"),
        *_chosen(module, module.variables, arguments.variable, "variable"),
    ]
    if not owners and is_editing and not arguments.annotated:
        return [function for function in module.functions.values() if function.is_definition]
    owners = owners or [*module.functions.values(), *([] if is_editing else module.variables.values())]
    if not arguments.annotated:
        return owners
    annotated = {
        annotation.value
        for annotation in module.annotations.of_globals()
        if matches_text(annotation.text, arguments.annotated)
    }
    if not (owners := [owner for owner in owners if owner.name in annotated]):
        raise common.NoMatchError(
            f"nothing chosen is annotated {' or '.join(map(repr, arguments.annotated))}"
        )
    return owners


def _chosen(module: ir.Module, values: Mapping[str, _G], patterns: list[str], what: str) -> list[_G]:
    """An alias stands for its base: zig exports everything through one, and clang some constructors."""
    if not patterns:
        return []
    bases = {name: alias.base for name, alias in module.aliases.items()}
    aliased = {name: values[base.name] for name, base in bases.items() if base and base.name in values}
    return common.choose(dict(values.items()) | aliased, patterns, what)


def _rows(owner: ir.Function | ir.Variable, place: str | None) -> Iterator[Row]:
    """With no place, all but calls, whose bodies would have to be parsed."""
    if isinstance(owner, ir.Variable):
        if place in (None, "function"):
            yield Row(owner, "variable", owner.attributes)
        return
    if place in (None, "function"):
        yield Row(owner, "function", owner.attributes)
    if place in (None, "return"):
        yield Row(owner, "return", owner.return_attributes)
    if place is None or place.startswith("param"):
        for parameter in owner.parameters:
            if place in (None, label := f"param:{parameter.index}"):
                yield Row(owner, label, parameter.attributes)
    elif place.startswith("calls"):
        pattern = place.partition(":")[2] or "*"
        for site in owner.call_sites:
            callee = site.call.callee_name or ""
            if Symbols([callee]).matching(pattern):
                yield Row(owner, f"calls:{callee}", site.attributes)


def _edit(rows: list[Row], arguments: argparse.Namespace) -> None:
    for text in arguments.add:
        _warn_of_typo(text)
    options = [
        *filter(_is_for_back_end, arguments.add),
        *arguments.enable_feature,
        *arguments.disable_feature,
    ]
    if options and rows and not any(row.attributes._has_code for row in rows):
        raise KeepmarkError(f"{options[0]} decides how code is made: choose a function that is defined here")
    outcomes: dict[tuple[object, ...], ir.AttributeSet] = {}
    for owner, place, attributes in rows:
        case = (place, attributes.frozen, attributes._type, attributes._has_code)
        try:
            before = attributes.frozen
            if (after := outcomes.get(case)) is None:
                outcomes[case] = _apply(attributes, arguments)
            else:
                attributes.frozen = after
            if attributes.frozen is not before and isinstance(owner, ir.Function):
                _check_against_signature(owner, place, attributes.frozen.without(*before))
        except ir.IRError as error:
            raise ir.IRError(f"cannot edit {owner.ref}: {error}") from None


def _check_call(callee: ir.Function | None, added: ir.AttributeSet) -> None:
    if "speculatable" in added and not (callee and "speculatable" in callee.attributes):
        raise ir.IRError("speculatable is for a call only if its callee has it too")
    for key in ("align", "allockind", "jumptable", "preallocated"):
        if key in added:
            raise ir.IRError(f"{key} cannot be added to a call")


def _check_against_signature(function: ir.Function, place: str, added: ir.AttributeSet) -> None:
    if place.startswith("calls"):
        _check_call(function.module.functions.get(place.partition(":")[2]), added)
        return
    if "naked" in added and function.is_definition:
        raise ir.IRError("naked would take away the frame that the function's code needs")
    if not any(key in added for key in _NEED_SIGNATURE):
        return
    for key in (each for each in ON_ONE_PARAMETER if each in added):
        if sum(key in each.attributes for each in function.parameters) > 1:
            raise ir.IRError(f"only one parameter may be {key}")
    if "jumptable" in added and not re.search(r"\sunnamed_addr\s", function.text().partition("\n")[0]):
        raise ir.IRError("jumptable is for a function that is unnamed_addr")
    types = [each.type for each in function.parameters]
    for index in re.findall("[0-9]{1,9}", str(added.get("allocsize", ""))):
        if not re.fullmatch("i[0-9]+", "".join(types[int(index) : int(index) + 1])):
            raise ir.IRError(f"allocsize names parameter {index}, which is no integer parameter")
    own = int(place.partition(":")[2] or 0)
    if "returned" in added and types[own] != function.return_type:
        raise ir.IRError(f"returned is for a parameter of the result's type, {function.return_type}")
    if "sret" in added and (function.return_type != "void" or own > 1):
        raise ir.IRError("sret is for the first or second parameter of a function that returns void")
    if "inalloca" in added and own != len(types) - 1:
        raise ir.IRError("inalloca is for the last parameter")
    for key in ("immarg", "elementtype"):
        if key in added and not function.name.startswith("llvm."):
            raise ir.IRError(f"{key} is only for intrinsics")


def _apply(attributes: ir.Attributes, arguments: argparse.Namespace) -> ir.AttributeSet:
    tolerated = contradictions(attributes)
    globbed = [key for key in attributes if matches_text(key, arguments.remove)]
    attributes.frozen = attributes.frozen.without(*arguments.remove, *globbed)
    switches = [word[1:] for word in map(switched_feature, arguments.remove) if word]
    for name in arguments.remove_feature + switches:
        attributes.features.pop(name, None)
    for text in arguments.add:
        key, equals, value = text.partition("=")
        if _is_for_back_end(text) and not attributes._has_code:  # A glob may match declarations too.
            continue
        if re.search(r'["( ]', key):
            attributes.add(text)
        elif not key:
            raise KeepmarkError(f"--add needs an attribute, not {text!r}")
        else:
            attributes[key] = value if equals else True
    attributes.features.update(dict.fromkeys(arguments.enable_feature, True))
    attributes.features.update(dict.fromkeys(arguments.disable_feature, False))
    if CPU in attributes:
        check_mode(attributes._dialect, str(attributes[CPU]), attributes.features.get("thumb-mode"))
    for contradiction in contradictions(attributes):
        if contradiction not in tolerated:
            raise ir.IRError(contradiction)
    return attributes.frozen


def _is_for_back_end(text: str) -> bool:
    key, equals, value = text.replace('"', "").partition("=")
    return key in READ_BY_BACK_END or as_llvm_reads(key, value if equals else None) is not None


def _warn_of_typo(text: str) -> None:
    if text.isidentifier() and text not in ATTRIBUTES:
        from difflib import get_close_matches

        for keyword in get_close_matches(text, ATTRIBUTES, n=1, cutoff=0.85):
            common.say(
                f'warning: {text} is no keyword, so it is added as the string "{text}"; is it {keyword}?'
            )


def _list(module: ir.Module, rows: list[Row], arguments: argparse.Namespace) -> None:
    rows = [row for row in rows if row.attributes or row.place == "function"]
    groups = module.attribute_groups
    if arguments.format == "json":
        common.print_json(
            attributes=[
                {"name": r.owner.name, "place": r.place, "attributes": dict(r.attributes)} for r in rows
            ],
            groups=[{"number": number, "attributes": dict(each)} for number, each in groups.items()],
        )
    elif arguments.groups:
        common.print_table([(f"#{number}", str(each)) for number, each in groups.items()])
    else:
        common.print_table([(row.owner.name, row.place, str(row.attributes)) for row in rows])
