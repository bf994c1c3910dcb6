"""Passes that lift the cost of annotations: `llvm.global.annotations` takes the address of all it lists."""

from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.core.annotations import Annotation
from keepmark.ir.core.attributes import Attribute
from keepmark.ir.core.values import GlobalObject
from keepmark.ir.matching import matches_text
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report


@dataclass(frozen=True)
class StripAnnotations:
    """Removes annotations, inside functions too: all, or those whose text matches one of these globs."""

    name: ClassVar[str] = "strip-annotations"
    text: tuple[str, ...] = ()

    def apply(self, module: Module, report: Report) -> None:
        def chosen(annotation: Annotation) -> bool:
            if found := matches_text(annotation.text, self.text or ["*"]):
                report(annotation.value, f"removed the annotation {annotation.text!r}")
            return found

        module.annotations.remove_if(chosen)


@dataclass(frozen=True)
class AnnotationsToAttributes:
    """Turns the annotations of functions and variables into string attributes, which take no address.

    `key=value` becomes `"key"="value"`. Arguments, and several values of one key, are joined with commas.
    """

    name: ClassVar[str] = "annotations-to-attributes"
    text: tuple[str, ...] = ()
    prefix: str = ""

    def apply(self, module: Module, report: Report) -> None:
        values: dict[tuple[GlobalObject, str], list[str]] = {}

        def convert(annotation: Annotation) -> bool:
            if annotation.kind != "global" or not matches_text(annotation.text, self.text or ["*"]):
                return False
            owner = module.find(annotation.value)
            key, _, value = annotation.text.partition("=")
            if not isinstance(owner, GlobalObject) or not key:
                report(annotation.value, f"kept the annotation {annotation.text!r}: no attribute can hold it")
                return False
            parts = [value] * bool(value) + [str(argument) for argument in annotation.arguments]
            values.setdefault((owner, self.prefix + key), []).append(",".join(parts))
            return True

        module.annotations.remove_if(convert)
        for (owner, key), parts in values.items():
            attribute = Attribute(key, ",".join(filter(None, dict.fromkeys(parts))) or None, is_string=True)
            owner.attributes.frozen = owner.attributes.frozen.adding(attribute)
            report(owner.name, f"an annotation became {attribute}")
