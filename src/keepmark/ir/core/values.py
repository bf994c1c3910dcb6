"""What all globals have in common, and variables and aliases."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Protocol

from keepmark.ir.core.attributes import Attributes, AttributeSet
from keepmark.ir.core.comdats import Comdats
from keepmark.ir.core.groups import AttributeGroups
from keepmark.ir.core.metadata import Metadata, node_number
from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError, Origin
from keepmark.ir.syntax import clauses as rows
from keepmark.ir.syntax.cursor import Cursor, printed_type, split_typed, tidy
from keepmark.ir.syntax.dialect import Dialect, address_space_of, cast
from keepmark.ir.syntax.entities import GlobalEntity
from keepmark.ir.syntax.keywords import LINKAGES, LOCAL_LINKAGES, VISIBILITIES
from keepmark.ir.syntax.lexer import (
    SPACE,
    quote,
    quote_metadata_name,
    quote_name,
    unquote,
    unquote_metadata_name,
)
from keepmark.ir.syntax.references import Rewrite, first_global, globals_in

_ATTACHMENT = re.compile(rf"!([-\w$.\\]++){SPACE}(.*)", re.DOTALL)


class Owner(Protocol):
    """What a global needs of its module."""

    name: str
    comdats: Comdats
    metadata: Metadata
    _dialect: Dialect
    _groups: AttributeGroups
    _origin: Origin

    def find(self, name: str) -> Global | None: ...
    def rename(self, names: Mapping[str, str]) -> None: ...
    def _address_space(self, clause: str) -> int: ...


class Global:
    """A function, variable, alias or ifunc."""

    __slots__ = ("_entity", "_module")

    def __init__(self, module: Owner, entity: GlobalEntity) -> None:
        self._module, self._entity = module, entity

    @property
    def module(self) -> Any:
        """The `ir.Module` that holds it."""
        return self._module

    def text(self) -> str:
        return self._entity.text()

    @property
    def name(self) -> str:
        """Without `@` or quotes. Assigning renames every use as well."""
        return self._entity.name

    @name.setter
    def name(self, name: str) -> None:
        self._module.rename({self._entity.name: name})

    @property
    def ref(self) -> str:
        return "@" + quote_name(self._entity.name)

    @property
    def is_definition(self) -> bool:
        raise NotImplementedError

    @property
    def value_type(self) -> str:
        """The type of what its address points to."""
        return printed_type(self._entity.clause("type"))

    @property
    def address_space(self) -> int:
        return self._module._address_space(self._entity.clause("addrspace"))

    @property
    def pointer_type(self) -> str:
        """The type of its address."""
        dialect = self._module._dialect
        return dialect.pointer_to(
            self.value_type if dialect.writes_typed_pointers else "", self.address_space
        )

    def pointer_as(self, pointer_type: str) -> str:
        """Its address, cast if need be, with the type in front: `ptr @f`."""
        return f"{pointer_type} {cast(self.ref, self.pointer_type, pointer_type)}"

    def references(self) -> list[str]:
        """The names of the globals that it refers to, other than through metadata nodes."""
        return self._entity.references()

    def _rewrite_uses(self, change: Rewrite, *staying: str) -> None:
        """Pass all that it refers to through `change`. Its own name stays, as do the clauses `staying`."""
        name = self.name
        clauses = {kind: self._entity.clause(kind) for kind in ("name", "prefix", "prologue", *staying)}
        self._entity.rewrite(change)
        for kind, text in clauses.items():
            # The data before a function may count from that function's own address.
            is_rebased = name in globals_in(text) and name not in globals_in(self._entity.clause(kind))
            if text and (is_rebased or kind in ("name", *staying)):
                self._entity.set_clause(kind, text)

    @property
    def linkage(self) -> str:
        return self._entity.clause("linkage") or "external"

    @linkage.setter
    def linkage(self, linkage: str) -> None:
        allowed = self._linkages()
        if linkage not in allowed:
            raise IRError(f"{self.ref} cannot have the linkage {linkage!r}: choose from {', '.join(allowed)}")
        if linkage == "common" and isinstance(self, Variable):
            is_zero = self.initializer in ("0", "null", "zeroinitializer", "0.000000e+00", "false")
            if self.is_constant or self.comdat or not is_zero:
                raise IRError(f"{self.ref} cannot be common: that is for a variable of zeros in no comdat")
        if linkage in ("available_externally", "common"):
            for alias in self.module.aliases.values():
                if alias.target == self.name:
                    raise IRError(f"{self.ref} cannot be {linkage}: {alias.ref} points to it")
        if linkage in LOCAL_LINKAGES and not self.is_local and (comdat := self.effective_comdat):
            # Another module's copy of the comdat could no longer stand in for this one.
            dialect, is_key = self._module._dialect, comdat == self.name and linkage == "internal"
            if dialect.triple.startswith("wasm") or (dialect.is_coff and not is_key):
                self.comdat = None
            else:
                self._module.comdats._keep_always(comdat)
        self._set_linkage(linkage)

    def _set_linkage(self, linkage: str) -> None:
        if linkage in LOCAL_LINKAGES:
            self._entity.set_clause("visibility")
            self._entity.set_clause("dll")
        elif linkage == "available_externally":
            self.comdat = None
        is_spelled = linkage != "external" or (isinstance(self, Variable) and not self.is_definition)
        self._entity.set_clause("linkage", linkage if is_spelled else None)

    def _linkages(self) -> list[str]:
        if not self.is_definition:
            return ["external", "extern_weak"]
        only_variables = set() if isinstance(self, Variable) else {"common", "appending"}
        return sorted(LINKAGES - {"extern_weak"} - only_variables)

    @property
    def is_local(self) -> bool:
        return self.linkage in LOCAL_LINKAGES

    @property
    def visibility(self) -> str:
        return self._entity.clause("visibility") or "default"

    @visibility.setter
    def visibility(self, visibility: str) -> None:
        if visibility not in VISIBILITIES or (self.is_local and visibility != "default"):
            raise IRError(f"the {self.linkage} {self.ref} cannot have the visibility {visibility!r}")
        self._entity.set_clause("visibility", None if visibility == "default" else visibility)

    @property
    def section(self) -> str | None:
        text = self._entity.clause("section")
        return unquote(tidy(text)) if text else None

    @section.setter
    def section(self, name: str | None) -> None:
        self._refuse_on_alias(name, "a section")
        self._entity.set_clause("section", name and f"section {quote(name)}")

    @property
    def alignment(self) -> int | None:
        text = self._entity.clause("align")
        return int(tidy(text).removeprefix("align")) if text else None

    @alignment.setter
    def alignment(self, alignment: int | None) -> None:
        self._refuse_on_alias(alignment, "an alignment")
        if alignment is not None and (alignment < 1 or alignment.bit_count() != 1):
            raise IRError(f"an alignment must be a power of two, not {alignment}")
        self._entity.set_clause("align", f"align {alignment}" if alignment else None)

    @property
    def comdat(self) -> str | None:
        """The name of its comdat. Assigning a new name defines one that selects `any`."""
        return self._entity.comdat

    @comdat.setter
    def comdat(self, name: str | None) -> None:
        self._refuse_on_alias(name, "a comdat")
        if name and (not self.is_definition or self.linkage in ("available_externally", "common")):
            raise IRError(f"{self.ref} is a declaration or common, and so cannot be in a comdat")
        if old := self.comdat:
            self._module.comdats._release(old)
        if name:
            self._module.comdats.setdefault(name, "any")
        self._entity.set_clause("comdat", name and f"comdat(${quote_name(name)})")

    @property
    def effective_comdat(self) -> str | None:
        """Its comdat; for an alias, that of what it stands for."""
        return self.comdat

    def _refuse_on_alias(self, value: object, what: str) -> None:
        if value and isinstance(self, Alias):
            raise IRError(f"{self.ref} is an {self._entity.clause('keyword')}, and so cannot have {what}")

    @property
    def metadata(self) -> Attachments:
        return Attachments(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.ref}>"


class GlobalObject(Global):
    """A function or a variable: what has attributes."""

    __slots__ = ()

    @property
    def attributes(self) -> Attributes:
        subject = "variable" if isinstance(self, Variable) else "function"
        has_code = subject == "function" and self.is_definition
        dialect = self._module._dialect
        return Attributes(self._read_attributes, self._write_attributes, subject, dialect, "", has_code)

    def _read_attributes(self) -> AttributeSet:
        return self._module._groups.resolve(self._entity.attribute_texts())

    def _write_attributes(self, attributes: AttributeSet) -> None:
        entity, groups = self._entity, self._module._groups
        entity.set_attribute_texts(groups.exchange(entity.attribute_texts(), attributes))


class Variable(GlobalObject):
    __slots__ = ()

    @property
    def is_definition(self) -> bool:
        return self.initializer is not None

    @property
    def is_constant(self) -> bool:
        return self._entity.clause("keyword") == "constant"

    @property
    def initializer(self) -> str | None:
        """The constant, without its type."""
        return self._entity.clause("value") or None

    @initializer.setter
    def initializer(self, value: str | float | bytes | Global | None) -> None:
        self.module._set_initializer(self, value)


class Alias(Global):
    """An alias or an ifunc."""

    __slots__ = ()

    @property
    def is_definition(self) -> bool:
        return True

    @property
    def is_ifunc(self) -> bool:
        return self._entity.clause("keyword") == "ifunc"

    @property
    def target(self) -> str | None:
        """The name of the aliasee or resolver."""
        return first_global(self._entity.clause("value")) or None

    @property
    def base(self) -> Global | None:
        """The function, variable or ifunc at the end of a chain of aliases."""
        value: Global | None = self
        seen = set()
        while isinstance(value, Alias) and not value.is_ifunc:
            if value in seen:
                return None
            seen.add(value)
            value = self._module.find(value.target or "")
        return value

    @property
    def effective_comdat(self) -> str | None:
        return base.comdat if (base := self.base) else None

    @property
    def address_space(self) -> int:
        value = self._entity.clause("value")
        if Cursor(value).at_type():
            return address_space_of(split_typed(value)[0])
        if not value.startswith("getelementptr"):
            return address_space_of(value[:-1].rstrip())
        return address_space_of(split_typed(Cursor(value, position=value.index("(")).take_items()[1])[0])


class Attachments(ShownAsDict[str], MutableMapping[str, str]):
    """The metadata on a global, such as `{"dbg": "!7"}`. A node assigned as text is given a number."""

    def __init__(self, owner: Global) -> None:
        self._owner = owner

    def all(self) -> list[tuple[str, str]]:
        """Every (kind, node). A kind such as `type` may be there many times."""
        return [_split_attachment(text) for text in rows.find_all(self._owner._entity.clauses, "attachment")]

    def _store(self, kind: str, texts: list[str]) -> None:
        old = rows.find_all(self._owner._entity.clauses, "attachment")
        kept = [text for text in old if _split_attachment(text)[0] != kind]
        self._owner._entity.set_clause("attachment", *kept, *texts)
        self._owner._module.metadata._release(" ".join(text for text in old if text not in kept))

    def __getitem__(self, kind: str) -> str:
        return dict(reversed(self.all()))[kind]

    def __setitem__(self, kind: str, node: str) -> None:
        owner = self._owner
        if isinstance(owner, Alias) and not owner.is_ifunc:
            raise IRError(f"{owner.ref} is an alias, and so cannot have metadata")
        owner._module.metadata.text_of(node)
        reference = owner._module.metadata.add(node) if node_number(node) is None else node
        self._store(kind, [f"!{quote_metadata_name(kind)} {reference}"])

    def __delitem__(self, kind: str) -> None:
        if kind not in self:
            raise KeyError(kind)
        self._store(kind, [])

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.all()))

    def __len__(self) -> int:
        return len(dict(self.all()))


def _split_attachment(text: str) -> tuple[str, str]:
    parts = _ATTACHMENT.fullmatch(text)
    assert parts
    return unquote_metadata_name(parts[1]), parts[2]
