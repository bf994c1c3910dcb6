"""Entries of `forbid` that no name could match, and that would so pass in silence."""

import json
import re

from keepmark.errors import KeepmarkError
from keepmark.policy.model import Policy

# These may hold spaces, brackets and commas, as the demangler spells them.
SPELT_OUT = re.compile(r"\(anonymous namespace\)|\boperator\b[^:]*|<.*>|\{.*\}|\[.*\]|^[A-Za-z -]+ (for|to) ")
PARAMETERS = r"\((?!anonymous namespace\))(?:[^()]|\([^()]*\))*\)(\s*(const|noexcept|&+))*"
MISTAKES = (
    (r"[\ufeff\u200b-\u200d]|^\s+|(?<!operator)[\s;,]+$|\s+$", ""),
    (r"^[`'\"\u2018\u201c](.*)[`'\"\u2019\u201d]$", r"\1"),
    (r"(?<=\w)@@?[A-Za-z][\w.]*$", ""),  # a symbol version, or `@plt`
    (rf"(?<!operator)(?<=[^:])\s*{PARAMETERS}$", ""),
    (r"^(::|&)", ""),
    (r"(?<!operator)\s*,\s*", ", "),
    (r"\s*::\s*", "::"),
    (r"(?<=<)\s+|(?<=operator)\s+(?=[^\w\"*])", ""),
)
ALTERNATIVES = re.compile(r"\{([\w\s*?:]*(?:,[\w\s*?:]*)+)\}")  # as a shell has them
REGEX_SIGN = re.compile(r"^\^|^[^.]*\.\*|\.\+|\\[wd]|[\w*]\$$")
REGEX_TO_GLOB = ((r"^\^|\$$", ""), (r"(\.|\\[wd])[*+]", "*"), (r"\\[wd]", "?"), (r"\\", ""))
TYPE_NAME = re.compile(r"\b(void|int|char|long|short|bool|float|double|\w+_t|struct)\b")


def refuse_if_malformed(policy: Policy, pattern: str) -> None:
    if (meant := likely_spelling(pattern)) != [pattern]:
        path, line = policy.place("forbid", pattern)
        advice = f"write {', '.join(map(json.dumps, meant))}" if all(meant) else "remove it"
        where = f"{path}:{line}" if line else path
        raise KeepmarkError(f"{where}: {json.dumps(pattern)} in `forbid` can match no name; {advice}")


def likely_spelling(entry: str) -> list[str]:
    """The names that it stands for. That is the entry itself, if it is well formed."""
    if entry.startswith(("?", "-[", "+[")):  # Microsoft's mangling, and Objective-C
        return [entry.strip()]
    if found := ALTERNATIVES.search(entry):
        whole = (entry[: found.start()] + each.strip() + entry[found.end() :] for each in found[1].split(","))
        return [name for each in whole for name in likely_spelling(each)]
    for mistake, mended in (*MISTAKES, *(REGEX_TO_GLOB if REGEX_SIGN.search(entry) else ())):
        entry = re.sub(mistake, mended, entry)
    masked = SPELT_OUT.sub(lambda found: "x" * len(found[0]), entry)
    if re.search(r"[,;|]", masked):
        parts = (entry[slice(*found.span())] for found in re.finditer(r"[^,;|]+", masked))
        return [name for part in parts for name in likely_spelling(part)]
    if " " in masked and "(" not in masked:  # a return type, or several names
        words = [entry[slice(*found.span())] for found in re.finditer(r"\S+", masked)]
        return [words[-1].lstrip("*&")] if TYPE_NAME.search(masked) else words
    return [entry]
