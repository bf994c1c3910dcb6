"""`size` as text, JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from keepmark.explain.wording import in_bytes
from keepmark.link.facts import base_name
from keepmark.model.sizes import Row, Sizes
from keepmark.render.terminal import counted, printable, styled
from keepmark.render.text import also_called

FORMULA_STARTS = ("=", "+", "-", "@")
MOST_ALIASES = 2


def size_lines(sizes: Sizes) -> Iterator[str]:
    regions = [region.name for region in sizes.regions if region.used and not sizes.region]
    headings = ["retained", "%", "own", *map(printable, regions)]
    cells = [
        [
            f"{row.retained:,}",
            f"{row.retained / max(sizes.total, 1):.1%}",
            f"{row.size:,}",
            *(f"{row.regions[name].retained:,}" for name in regions),
        ]
        for row in sizes.rows
    ]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]

    def aligned(line: list[str]) -> str:
        return "  ".join(map(str.rjust, line, widths))

    yield styled(f"{aligned(headings)}  {sizes.by}", "bold")
    for row, line in zip(sizes.rows, cells, strict=True):
        yield f"{aligned(line)}  {_description(row)}"
    if sizes.omitted.rows:
        yield styled(f"... and {counted(sizes.omitted.rows, 'more row')}; `--top 0` shows all.", "dim")
    where = printable(f" in {sizes.region}") if sizes.region else ""
    yield f"{styled('total', 'bold')} {in_bytes(sizes.total)}{where}"
    # A vendor's script may declare a dozen regions that the program does not use.
    unused = [each.name for each in sizes.regions if not each.used]
    unused *= len(unused) > 1
    yield from (
        region_line(name, length, used) for name, _, length, used in sizes.regions if name not in unused
    )
    yield from [printable(f"unused: {', '.join(unused)}")] * bool(unused)


def region_line(name: str, length: int | None, used: int) -> str:
    if length is None:
        return f"{styled(name, 'bold')} {in_bytes(used)}"
    return f"{styled(name, 'bold')} {used:,} of {in_bytes(length)} ({used / max(length, 1):.1%})"


def _description(row: Row) -> str:
    roots = f" [{', '.join(row.roots)}]" if row.roots else ""
    where = f"  {styled(base_name(row.object), 'dim')}" if row.object else ""
    return printable(row.name) + also_called(row.aliases, MOST_ALIASES) + roots + where


def size_json(sizes: Sizes) -> dict[str, Any]:
    return {
        "by": sizes.by,
        "region": sizes.region,
        "total": sizes.total,
        "regions": [
            {"name": each.name, "origin": each.origin, "length": each.length, "used": each.used}
            for each in sizes.regions
        ],
        "rows": list(map(_row_json, sizes.rows)),
        "omitted": {"rows": sizes.omitted.rows, "size": sizes.omitted.size},
    }


def _row_json(row: Row) -> dict[str, Any]:
    return {
        "name": row.name,
        "size": row.size,
        "retained": row.retained,
        "object": row.object,
        "aliases": row.aliases,
        "roots": row.roots,
        "regions": {
            name: {"size": size, "retained": retained} for name, (size, retained) in row.regions.items()
        },
    }


def size_csv(sizes: Sizes) -> str:
    by_region = [f"{region.name} {what}" for region in sizes.regions for what in ("size", "retained")]
    rows = (
        [row.name, row.size, row.retained, row.object, " ".join(row.roots), *chain(*row.regions.values())]
        for row in sizes.rows
    )
    return csv_text([["name", "size", "retained", "object", "roots", *by_region], *rows])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    cells = ([_cell(each) if isinstance(each, str) else each for each in row] for row in rows)
    csv.writer(output, lineterminator="\n").writerows(cells)
    return output.getvalue()


def _cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running it as a formula."""
    return "'" * text.lstrip().startswith(FORMULA_STARTS) + printable(text)
