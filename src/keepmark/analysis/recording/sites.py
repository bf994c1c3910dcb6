"""The tables that tell where references stand."""

import numpy as np

from keepmark.link.model import Link
from keepmark.link.sites import SiteLog, Sites
from keepmark.link.verdict import Outcome
from keepmark.objects.traits import Trait
from keepmark.record.columns import column
from keepmark.record.kept import kept_nodes
from keepmark.record.schema import NameUseTable, SiteTable


def site_table(link: Link, outcome: Outcome, log: SiteLog) -> SiteTable:
    sites, is_kept, sections = Sites.join(log.to_nodes), kept_nodes(link, outcome), link.sections
    rows = np.flatnonzero(is_kept[sites.source])
    rows = rows[np.argsort(sites.source[rows], kind="stable")]
    is_dropped = link.is_loaded & sections.has(Trait.CODE)
    is_dropped[link.nodes.section[is_kept]] = False
    return SiteTable(
        source=column(sites.source[rows]),
        target=column(sites.target[rows]),
        offset=column(sites.offset[rows]),
        has_lines=column(
            np.bincount(sections.file[sections.has(Trait.DEBUG)], minlength=len(link.files)) > 0
        ),
        piece_start=column(log.piece_starts),
        dropped_code_size=column([sections.size[is_dropped].max(initial=0)]),
    )


def name_use_table(log: SiteLog) -> NameUseTable:
    sites = Sites.join(log.to_names)
    rows = np.argsort(sites.target, kind="stable")
    return NameUseTable(*(column(each[rows]) for each in (sites.target, sites.source, sites.offset)))
