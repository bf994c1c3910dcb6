"""Binds a record to its image, and tells later whether the two still belong together."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
from xxhash import xxh3_64_hexdigest

from keepmark.model.evidence import EvidenceKind
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.fingerprint import build_id, fingerprint, section_digests
from keepmark.objects.layout import OutputSection, joined_by_name, read_layout
from keepmark.objects.symbols import ImageSymbols, read_symbols
from keepmark.objects.traits import Trait
from keepmark.record import codec, container
from keepmark.record.footprint import Output
from keepmark.record.inputs import file_identity
from keepmark.record.reader import Record
from keepmark.record.schema import ImageStamp


def stamp(path: str, evidence: EvidenceKind, symbols: ImageSymbols | None) -> ImageStamp:
    """`symbols` are the image's own, if they have been read.

    A failed link may leave an earlier image in place. Its record holds only until that is replaced.
    """
    if evidence is EvidenceKind.FAILED_LINK and not os.path.exists(path):
        return ImageStamp(0, 0, "")
    status = os.stat(path)
    if evidence is EvidenceKind.FAILED_LINK:
        return ImageStamp(status.st_size, status.st_mtime_ns, "")
    image = open_contents(path)
    symbols = symbols or read_symbols(image)
    return ImageStamp(
        size=status.st_size,
        modified=status.st_mtime_ns,
        fingerprint=fingerprint(image),
        sections=section_digests(image),
        symbols=_symbols_digest(symbols),
        exports=_exports_digest(symbols),
        build_id=build_id(image),
        identity=file_identity(path),
    )


def difference(record: Record, path: str, is_same_link: bool = False) -> str | None:
    """Why the record does not describe this file, if it does not. Otherwise it sets `record.patched`.

    `is_same_link` says that the file is known not to have been linked again.
    """
    image, linked = open_contents(path), record.image
    if not linked.fingerprint:
        return "it was made after the link that failed"
    is_intact = (own := fingerprint(image)) in (linked.fingerprint, linked.patched_fingerprint)
    if own == linked.fingerprint and image.format is Format.OTHER:
        return None  # A raw copy has the same bytes, and no sections to compare.
    if not is_intact and not (linked.sections and image.format is Format.ELF):
        return "its code or data differs"
    digests = section_digests(image)
    if image.format is not Format.OTHER and (
        found := next(_layout_differences(record, image, digests), None)
    ):
        return found
    changed = [name for name, digest in linked.sections.items() if digests.get(name) != digest]
    if not (is_intact or is_same_link or _is_same_link(record, image)):
        return f"{', '.join(changed) or 'its code or data'} changed, and nothing shows that it is a patch"
    record.patched = changed
    return None


def accept_patch(record_path: str) -> None:
    """At the end of a watched build: an image that has changed was patched, since a link would have shown.

    The record then fits the patched image wherever the two are copied.
    """
    path = record_path.removesuffix(container.SUFFIX)
    record = Record(record_path)
    if difference(record, path, is_same_link=True):
        return
    if not record.patched:  # It was stripped or copied. A record that is no older than its image says so.
        os.utime(record_path)
        return
    header = codec.HEADER.decode(record.container.header)
    image = header.image._replace(patched_fingerprint=fingerprint(open_contents(path)))
    container.write(record_path, codec.HEADER.encode(header._replace(image=image)), record.container.draft())


def accept_deletion(record_path: str) -> None:
    """At the end of a watched build: note that the build deleted the image, as an intermediate file."""
    record = Record(record_path)
    if inputs := record.part(codec.INPUTS):
        draft = record.container.draft()
        codec.INPUTS.write(draft, inputs._replace(is_deleted=True))
        container.write(record_path, record.container.header, draft)


def _layout_differences(record: Record, image: Contents, digests: Mapping[str, str]) -> Iterator[str]:
    """What the record reports, and the fingerprint does not cover."""
    layout, linked = read_layout(image), record.image
    recorded = {output.name: output for output in record.footprint.outputs}
    now = {section.name: section for section in joined_by_name(layout.sections)}
    names = [each.name for each in now.values() if each.traits & Trait.ZERO_FILL]
    names += [each.name for each in recorded.values() if each.traits & Trait.ZERO_FILL]
    # Installing may move and resize the dynamic tables, the notes and the interpreter's name.
    names += [name for name in chain(linked.sections, digests) if name != ".interp"]
    for name in dict.fromkeys(names):
        old, new = recorded.get(name), now.get(name)
        old_size, new_size = (each.size if each else 0 for each in (old, new))
        if old_size != new_size:
            yield f"{name} has {new_size:,} bytes, not {old_size:,}"
        if old and new and old.size and old.address is not None and _addresses(old) != _addresses(new):
            yield f"{name} has moved"
    if sorted(layout.imports) != sorted(record.footprint.imports):
        yield "its imports differ"
    if linked.symbols:
        symbols = read_symbols(image)
        count, digest = _symbols_digest(symbols)
        if count >= linked.symbols[0] and digest != linked.symbols[1]:  # With fewer, it has been stripped.
            yield "its symbols differ"
        if image.format is Format.ELF and _exports_digest(symbols) != linked.exports:
            yield "its exports differ"


def _addresses(section: Output | OutputSection) -> tuple[int | None, int | None]:
    return section.address, section.load_address


def _is_same_link(record: Record, image: Contents) -> bool:
    linked = record.image
    if linked.build_id:
        return build_id(image) == linked.build_id
    # The other linkers delete the old output first. mold writes over it, which is quicker.
    return (
        bool(linked.identity)
        and record.linker.name != "mold"
        and file_identity(image.path) == linked.identity
    )


def _symbols_digest(symbols: ImageSymbols) -> tuple[int, int]:
    """The count of those with a size, and a digest that does not depend on their order."""
    names = np.zeros(len(symbols.names), np.uint64)
    for block in symbols.names.blocks:
        names[block.rows] = block.hashes ^ block.hashes >> 29
    is_sized = symbols.size != 0
    return int(is_sized.sum()), int((names * (2 * symbols.address.astype(np.uint64) + 1))[is_sized].sum())


def _exports_digest(symbols: ImageSymbols) -> str:
    return xxh3_64_hexdigest(b"\0".join(sorted(symbols.exports or ())))
