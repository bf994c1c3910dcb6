"""Upgrading the spelling first proposed for groups: `attrgroup #1 = { "cpu=cortex-a8", "thumb" }`."""

import re

from keepmark.ir.core.attributes import Attribute, Attributes, AttributeSet, read_attribute
from keepmark.ir.core.function import Function
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report
from keepmark.ir.syntax import clauses
from keepmark.ir.syntax.cursor import Cursor
from keepmark.ir.syntax.document import Kind, Statement
from keepmark.ir.syntax.keywords import ATTRIBUTES, NEED_VALUE

_ARM = r"arm(?!64)|thumb"
_FEATURES = {
    "thumb": ("+thumb-mode", _ARM),
    "no-thumb": ("-thumb-mode", _ARM),
    "arm": ("-thumb-mode", _ARM),
    "long-calls": ("+long-calls", f"{_ARM}|mips|hexagon"),
    "no-long-calls": ("-long-calls", f"{_ARM}|mips|hexagon"),
}
"""The feature that each option was, and the targets that have it."""
_RENAMED = {"cpu": "target-cpu", "tune": "tune-cpu", "features": "target-features"}


def upgrade_groups(module: Module, report: Report) -> None:
    if "attrgroup" not in module._origin.source:
        return
    statements = module._document.statements(Kind.LEGACY_GROUP)
    groups = {f"#{each.name}": _translate(each, module.triple) for each in statements}
    for function in module.functions.values():
        if numbers := _take_from_header(function):
            _merge(function.attributes, [a for number in numbers for a in _lookup(module, groups, number)])
            report(function.name, "its attrgroup became an attribute group")
        for site in function.call_sites if "attrgroup" in function._entity.body_text() else ():
            numbers, site.call.function_attributes = _take(site.call.function_attributes)
            _merge(site.attributes, [a for number in numbers for a in _lookup(module, groups, number)])
    for statement in statements:
        module._document.remove(statement)


def _take(text: str) -> tuple[list[str], str]:
    """The numbers in each `attrgroup(...)` of `text`, and the rest of it."""
    use = re.compile(r'("[^"]*")|\battrgroup\s*\(([^)]*)\)')
    numbers = [number for _, inside in use.findall(text) for number in re.findall(r"[^\s,]+", inside)]
    return numbers, use.sub(lambda match: match[1] or "", text)


def _take_from_header(function: Function) -> list[str]:
    taken = [_take(spelling) for spelling in clauses.find_all(function._entity.clauses, "attribute")]
    numbers = [number for each, _ in taken for number in each]
    if numbers:
        function._entity.set_clause("attribute", *(rest for _, rest in taken))
    return numbers


def _lookup(module: Module, groups: dict[str, list[Attribute]], number: str) -> list[Attribute]:
    if number not in groups:
        raise module._origin.error_at(f"attrgroup({number}", f"expected a definition of attrgroup {number}")
    return groups[number]


def _translate(group: Statement, triple: str | None) -> list[Attribute]:
    cursor = Cursor(group.value)
    cursor.take()
    attributes = []
    while cursor.token != "}":
        attribute = read_attribute(cursor)
        is_option = attribute.is_string and attribute.value is None
        attributes.append(_translate_option(attribute.name, triple) if is_option else attribute)
        cursor.accept(",")
    return attributes


def _translate_option(option: str, triple: str | None) -> Attribute:
    feature, targets = _FEATURES.get(option, (option, "") if option.startswith(("+", "-")) else ("", ""))
    if feature and (not triple or re.match(targets, triple)):
        return Attribute("target-features", feature, is_string=True)
    if option in ATTRIBUTES and ATTRIBUTES[option].on_functions and option not in NEED_VALUE:
        return Attribute(option)
    name, _, value = option.partition("=")
    return Attribute(_RENAMED.get(name, name) if value else name, value or None, is_string=True)


def _merge(attributes: Attributes, legacy: list[Attribute]) -> None:
    """What is already written in today's way wins. Features add up."""
    every = [*legacy, *attributes.frozen.members]
    words = [
        word for a in every if a.name == "target-features" for word in (a.value or "").split(",") if word
    ]
    if features := ",".join({word.lstrip("+-"): word for word in words}.values()):
        every.append(Attribute("target-features", features, is_string=True))
    if legacy:
        attributes.frozen = AttributeSet(every)
