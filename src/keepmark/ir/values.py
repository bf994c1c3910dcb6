"""What all globals have in common, and variables and aliases."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING

from keepmark.ir import clauses as rows
from keepmark.ir.attributes import Attributes, AttributeSet, Place
from keepmark.ir.clauses import Clause, Clauses, Order
from keepmark.ir.cursor import Cursor, split_typed, tidy
from keepmark.ir.dialect import address_space_of, cast
from keepmark.ir.document import Entity, Kind
from keepmark.ir.errors import IRError
from keepmark.ir.headers import read_variable
from keepmark.ir.keywords import LINKAGES, LOCAL_LINKAGES, VISIBILITIES
from keepmark.ir.lexer import SPACE, quote, quote_name, unquote, unquote_name
from keepmark.ir.metadata import node_number, quote_metadata_name, unquote_metadata_name
from keepmark.ir.references import Rewrite, globals_in
from keepmark.ir.usual import Header, with_attributes

if TYPE_CHECKING:
    from keepmark.ir.module import Module

__all__ = ["Alias", "Attachments", "Global", "Variable"]

_ATTACHMENT = re.compile(rf"!([-\w$.\\]++){SPACE}(.*)", re.DOTALL)


class Global(Entity):
    """A function, variable, alias or ifunc."""

    __slots__ = ("_clauses", "_deferred", "_name", "_unsplit", "module")
    module: Module

    def __init__(self, kind: Kind, name: str, header: Clauses | Header | str) -> None:
        """A function's `Header` or a variable's text is split into clauses only when they are needed."""
        super().__init__(kind)
        self._name = name
        self._unsplit: Header | str | None = header if isinstance(header, (Header, str)) else None
        self._clauses: Clauses = () if isinstance(header, (Header, str)) else header
        self._deferred: Callable[[], None] | None = None

    @property
    def clauses(self) -> Clauses:
        if unsplit := self._unsplit:
            self.clauses = read_variable(Cursor(unsplit)) if isinstance(unsplit, str) else unsplit.clauses()
        elif deferred := self._deferred:
            self._deferred = None
            deferred()
        return self._clauses

    @clauses.setter
    def clauses(self, clauses: Clauses) -> None:
        self._clauses, self._unsplit, self._deferred = clauses, None, None

    def defer(self, update: Callable[[], None]) -> None:
        """Have `update` bring the clauses up to date when they are next read, so that many edits cost one."""
        self._deferred = update

    def still_has(self, clauses: Clauses) -> bool:
        return self._clauses is clauses

    @property
    def order(self) -> Order:
        return rows.VARIABLE_ORDER

    def clause(self, kind: str) -> str | None:
        return rows.find(self.clauses, kind)

    def set_clause(self, kind: str, *texts: str | None) -> None:
        self.clauses = rows.replace(self.clauses, self.order, kind, [text for text in texts if text])

    def header(self) -> str:
        """All its text but a function's body."""
        if unsplit := self._unsplit:
            return unsplit if isinstance(unsplit, str) else unsplit.text()
        return rows.join(self.clauses)

    def text(self) -> str:
        return self.header()

    def rewrite(self, change: Rewrite) -> None:
        header = self.header()
        if change(header) != header:
            self.clauses = tuple(Clause(kind, space, change(text)) for kind, space, text in self.clauses)

    @property
    def name(self) -> str:
        """Without `@` or quotes. Assigning renames every use as well."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.module.rename({self._name: name})

    @property
    def ref(self) -> str:
        return "@" + quote_name(self._name)

    @property
    def is_definition(self) -> bool:
        raise NotImplementedError

    @property
    def value_type(self) -> str:
        """The type of what its address points to."""
        return tidy(self.clause("type") or "")

    @property
    def address_space(self) -> int:
        return self.module.address_space(self.clause("addrspace"))

    @property
    def pointer_type(self) -> str:
        """The type of its address."""
        dialect = self.module.dialect
        return dialect.pointer_to(
            self.value_type if dialect.writes_typed_pointers else "", self.address_space
        )

    def pointer(self, address_space: int = 0) -> str:
        """Its address as a pointer to bytes, with the type in front: `ptr @f`, or a cast to `i8*`."""
        return self.pointer_as(self.module.dialect.pointer_to("i8", address_space))

    def pointer_as(self, wanted: str) -> str:
        return f"{wanted} {cast(self.ref, self.pointer_type, wanted)}"

    def references(self) -> list[str]:
        """The names of the globals that it refers to, other than through metadata nodes."""
        return globals_in(" ".join([text for kind, _, text in self.clauses if kind != "name"]))

    @property
    def linkage(self) -> str:
        return self.clause("linkage") or "external"

    @linkage.setter
    def linkage(self, linkage: str) -> None:
        allowed = self._linkages()
        if linkage not in allowed:
            raise IRError(f"{self.ref} cannot have the linkage {linkage!r}: choose from {', '.join(allowed)}")
        if linkage in LOCAL_LINKAGES:
            self.set_clause("visibility")
            self.set_clause("dll")
        elif linkage == "available_externally":
            self.comdat = None
        is_spelled = linkage != "external" or (self.kind is Kind.VARIABLE and not self.is_definition)
        self.set_clause("linkage", linkage if is_spelled else None)

    def _linkages(self) -> list[str]:
        if not self.is_definition:
            return ["external", "extern_weak"]
        only_variables = set() if self.kind is Kind.VARIABLE else {"common", "appending"}
        return sorted(LINKAGES - {"extern_weak"} - only_variables)

    @property
    def is_local(self) -> bool:
        return self.linkage in LOCAL_LINKAGES

    @property
    def visibility(self) -> str:
        return self.clause("visibility") or "default"

    @visibility.setter
    def visibility(self, visibility: str) -> None:
        if visibility not in VISIBILITIES or (self.is_local and visibility != "default"):
            raise IRError(f"the {self.linkage} {self.ref} cannot have the visibility {visibility!r}")
        self.set_clause("visibility", None if visibility == "default" else visibility)

    @property
    def section(self) -> str | None:
        text = self.clause("section")
        return unquote(tidy(text)) if text else None

    @section.setter
    def section(self, name: str | None) -> None:
        self._refuse_on_alias(name, "a section")
        self.set_clause("section", name and f"section {quote(name)}")

    @property
    def alignment(self) -> int | None:
        text = self.clause("align")
        return int(tidy(text).removeprefix("align")) if text else None

    @alignment.setter
    def alignment(self, alignment: int | None) -> None:
        self._refuse_on_alias(alignment, "an alignment")
        if alignment is not None and (alignment < 1 or alignment.bit_count() != 1):
            raise IRError(f"an alignment must be a power of two, not {alignment}")
        self.set_clause("align", f"align {alignment}" if alignment else None)

    @property
    def comdat(self) -> str | None:
        """The name of its comdat. Assigning a new name defines one that selects `any`."""
        text = self.clause("comdat")
        if text is None or text == "comdat":
            return text and self._name
        return unquote_name(Cursor(text, position=len("comdat")).take_items()[0][1:])

    @comdat.setter
    def comdat(self, name: str | None) -> None:
        self._refuse_on_alias(name, "a comdat")
        if name and (not self.is_definition or self.linkage in ("available_externally", "common")):
            raise IRError(f"{self.ref} is a declaration or common, and so cannot be in a comdat")
        if old := self.comdat:
            self.module.comdats.release(old)
        if name:
            self.module.comdats.setdefault(name, "any")
        self.set_clause("comdat", name and f"comdat(${quote_name(name)})")

    @property
    def effective_comdat(self) -> str | None:
        """Its comdat; for an alias, that of what it stands for."""
        return self.comdat

    def _refuse_on_alias(self, value: object, what: str) -> None:
        if value and self.kind is Kind.ALIAS:
            raise IRError(f"{self.ref} is an {self.clause('keyword')}, and so cannot have {what}")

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
        subject = "function" if self.kind is Kind.FUNCTION else "variable"
        return Attributes(Place(self._attribute_set, self._store, subject, self.module.dialect.require))

    def attribute_texts(self) -> tuple[str, ...]:
        return (self._unsplit,) if isinstance(self._unsplit, str) else self._attribute_spellings()

    def _attribute_spellings(self) -> tuple[str, ...]:
        if isinstance(self._unsplit, Header):
            return self._unsplit.shape.attributes
        return tuple(rows.find_all(self.clauses, "attribute"))

    def _attribute_set(self) -> AttributeSet:
        return self.module.attribute_groups.resolve(self._attribute_spellings())

    def _store(self, attributes: AttributeSet) -> None:
        spellings = self.module.attribute_groups.exchange(self._attribute_spellings(), attributes)
        if isinstance(header := self._unsplit, Header):
            is_definition, name, shape, attachment = header
            self._unsplit = Header(is_definition, name, with_attributes(shape, spellings), attachment)
        else:
            self.set_clause("attribute", *spellings)


class Variable(GlobalObject):
    __slots__ = ()

    @property
    def is_definition(self) -> bool:
        return self.initializer is not None

    @property
    def is_constant(self) -> bool:
        return self.clause("keyword") == "constant"

    @property
    def initializer(self) -> str | None:
        """The constant, without its type."""
        return self.clause("value")


class Alias(Global):
    """An alias or an ifunc."""

    __slots__ = ()

    @property
    def is_definition(self) -> bool:
        return True

    @property
    def is_ifunc(self) -> bool:
        return self.clause("keyword") == "ifunc"

    @property
    def target(self) -> str | None:
        """The name of the aliasee or resolver."""
        return next(iter(globals_in(self.clause("value") or "")), None)

    @property
    def base(self) -> Global | None:
        """The function, variable or ifunc at the end of a chain of aliases."""
        value: Global | None = self
        seen = set()
        while isinstance(value, Alias) and not value.is_ifunc:
            if value in seen:
                return None
            seen.add(value)
            value = self.module.find(value.target or "")
        return value

    @property
    def effective_comdat(self) -> str | None:
        return base.comdat if (base := self.base) else None

    @property
    def address_space(self) -> int:
        value = self.clause("value") or ""
        if Cursor(value).at_type():
            return address_space_of(split_typed(value)[0])
        if not value.startswith("getelementptr"):
            return address_space_of(value[:-1].rstrip())
        return address_space_of(split_typed(Cursor(value, position=value.index("(")).take_items()[1])[0])


class Attachments(MutableMapping[str, str]):
    """The metadata on a global, such as `{"dbg": "!7"}`. A node assigned as text is given a number."""

    def __init__(self, owner: Global) -> None:
        self._owner = owner

    def all(self) -> list[tuple[str, str]]:
        """Every (kind, node). A kind such as `type` may be there many times."""
        return [_split_attachment(text) for text in rows.find_all(self._owner.clauses, "attachment")]

    def _store(self, kind: str, texts: list[str]) -> None:
        old = rows.find_all(self._owner.clauses, "attachment")
        kept = [text for text in old if _split_attachment(text)[0] != kind]
        self._owner.set_clause("attachment", *kept, *texts)
        self._owner.module.metadata.release(" ".join(text for text in old if text not in kept))

    def __getitem__(self, kind: str) -> str:
        return dict(reversed(self.all()))[kind]

    def __setitem__(self, kind: str, node: str) -> None:
        owner = self._owner
        if isinstance(owner, Alias) and not owner.is_ifunc:
            raise IRError(f"{owner.ref} is an alias, and so cannot have metadata")
        owner.module.metadata.text_of(node)
        reference = owner.module.metadata.add(node) if node_number(node) is None else node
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
