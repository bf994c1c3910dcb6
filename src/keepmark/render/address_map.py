"""`size --address-map` as text, JSON and CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from keepmark.model.sizes import AddressRange, RangeKind, RegionMap
from keepmark.render.sizes import csv_text, region_line
from keepmark.render.terminal import printable, styled


def map_lines(regions: Sequence[RegionMap]) -> Iterator[str]:
    width = max((len(f"{row.size:,}") for region in regions for row in region.rows), default=0)
    for name, _, length, used, rows in regions:
        yield region_line(name or ("In no region:" if regions[1:] else "total"), length, used)
        for row in rows:
            text = f"  {row.address:#010x}  {row.size:{width},}  {described(row)}"
            yield text if row.name else styled(text, "dim")


def described(row: AddressRange) -> str:
    name = printable(row.name or "")
    if row.kind == RangeKind.STORED:
        return f"{name}, stored for startup to copy"
    return name if row.kind == RangeKind.SECTION else row.kind + f" ({name})" * bool(name)


def map_json(regions: Sequence[RegionMap]) -> dict[str, Any]:
    return {"regions": [each._asdict() | {"rows": [row._asdict() for row in each.rows]} for each in regions]}


def map_csv(regions: Sequence[RegionMap]) -> str:
    return csv_text(
        [["region", *AddressRange._fields], *([each.name, *row] for each in regions for row in each.rows)]
    )
