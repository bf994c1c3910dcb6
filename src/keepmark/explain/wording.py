"""Phrases about sizes and cuts that findings and reports share."""

from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Reference

MOST_REFERENCES = 4
ROOT_REMOVALS = {
    "retain": "the mark that retains",
    "script-keep": "the script's KEEP for",
    "script-reference": "the script's mention of",
    "command-line": "the option that names",
}


def in_bytes(size: int) -> str:
    return f"{size:,} byte{'' if size == 1 else 's'}"


def saving_phrase(cut: Cut) -> str:
    parts = ", ".join(f"{name} {size:,}" for name, size in cut.regions.items() if size)
    return in_bytes(cut.frees or 0) + f" ({parts})" * bool(parts)


def reference_phrase(reference: Reference) -> str:
    where = reference.file or base_name(reference.object)
    if reference.source is None:
        return (
            f"{' and '.join(map(ROOT_REMOVALS.__getitem__, reference.roots))} `{reference.target}` ({where})"
        )
    where += ", or code inlined into it" * reference.is_optimised
    return f"the reference from `{reference.source}` ({where}) to `{reference.target}`"


def cut_sentence(cut: Cut, most: int | None = MOST_REFERENCES) -> str:
    phrases = list(map(reference_phrase, cut.references[:most]))
    if hidden := len(cut.references) - len(phrases):
        phrases.append(f"{hidden:,} more")
    listed = f"{', '.join(phrases[:-1])} and {phrases[-1]}" if len(phrases) > 1 else phrases[0]
    return f"Remove {listed}{f'; that frees {saving_phrase(cut)}' if cut.frees is not None else ''}."
