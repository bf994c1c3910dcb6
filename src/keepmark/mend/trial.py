"""Making the edits of a plan, and trying them by building again."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.gate.check import Check
from keepmark.gate.freshness import Freshness
from keepmark.hosts import as_bytes
from keepmark.mend.plan import Plan, Repair, State
from keepmark.model.findings import Finding, Severity
from keepmark.model.fixes import Edit

MOST_BUILDS = 16
LINK_ERRORS = ("undefined-symbol", "left-undefined", "duplicate-symbol", "region-overflow")


class Result(NamedTuple):
    """Of one build and its check."""

    check: Check
    status: int


def edited(plan: Plan, repairs: Iterable[Repair]) -> dict[str, str]:
    """By path, the new text of each file that these repairs change."""
    replacements = [one for each in repairs for one in each.replacements]
    paths = sorted({each.path for each in replacements})
    return {
        path: plan.texts[path].changed(each for each in replacements if each.path == path) for path in paths
    }


class Files:
    """The project's files, with some of a plan's repairs made in them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._written: dict[str, str] = {}

    def apply(self, repairs: Iterable[Repair]) -> None:
        """Make these repairs, and take back any others.

        A file that someone else has changed is left alone.
        """
        originals = {path: self._plan.texts[path].text for path in self._written}
        for path, text in (originals | edited(self._plan, repairs)).items():
            expected = self._written.get(path, self._plan.texts[path].text)
            if text == expected:
                continue
            with open(path, "rb") as stream:
                now = stream.read()
            if now not in (as_bytes(expected), as_bytes(text)):
                raise KeepmarkError(f"{path} was changed while `keepmark fix` ran, so it was left as it is")
            with replacing(path) as output:
                output.write(as_bytes(text))
                self._written[path] = text


def make_edits(plan: Plan) -> list[Repair]:
    """All of them are made, or none."""
    files = Files(plan)
    try:
        files.apply(plan.repairs)
    except BaseException:
        with suppress(KeepmarkError, OSError):
            files.apply(())
        raise
    return [each._replace(state=State.EDITED) if each.replacements else each for each in plan.repairs]


class Trial:
    """Keeps the edits that remove their finding and cause no other, and takes back the rest."""

    def __init__(self, plan: Plan, before: Result, build: Callable[[], Result]) -> None:
        self._plan, self._before, self._build, self._files = plan, before, build, Files(plan)
        self._kept: list[Repair] = []
        self._verdicts: dict[Repair, Repair] = {}
        self._builds, self._is_current = 0, True
        self.result, self._linked_before = before, _linked(before.check)

    def run(self) -> list[Repair]:
        try:
            self._try([each for each in self._plan.repairs if each.replacements])
        finally:  # An interrupt leaves only what has been tried.
            self._files.apply(self._kept)
        if not self._is_current:
            self.result = self._rebuilt()
        # One edit may mend findings that had no edit of their own.
        left = set(map(_key, _errors(self.result.check)))
        linked = _linked(self.result.check) if self._kept else {}
        return [
            Repair(each.finding, State.MENDED)
            if each not in self._kept
            and linked.get(each.finding.image or "")
            and _key(each.finding) not in left
            else self._verdicts.get(each, each)
            for each in self._plan.repairs
        ]

    def _try(self, repairs: Sequence[Repair]) -> None:
        """All at once, and in halves if that does harm. Repairs with the same edits stay together."""
        groups = list(dict.fromkeys(each.replacements for each in repairs))
        if not groups:
            return
        if self._builds >= MOST_BUILDS:
            self._reject(repairs, f"{MOST_BUILDS} builds did not suffice to try it")
            return
        self._files.apply([*self._kept, *repairs])
        self.result, self._is_current = self._rebuilt(), False
        if (harm := self._harm(repairs)) and len(groups) == 1:
            self._reject(repairs, harm)
        elif harm:
            first = set(groups[: len(groups) // 2])
            self._try([each for each in repairs if each.replacements in first])
            self._try([each for each in repairs if each.replacements not in first])
        else:
            self._keep_useful(repairs)

    def _keep_useful(self, repairs: Sequence[Repair]) -> None:
        left = set(map(_key, _errors(self.result.check)))
        unbuilt = {os.path.realpath(each) for each in self.result.check.left_behind}
        untried = {
            _key(each.finding) for each in repairs if os.path.realpath(each.finding.image or "") in unbuilt
        }
        # One that needs an option too cannot work before a person adds that.
        useful = [each for each in repairs if _key(each.finding) not in left or each.options]
        self._reject([each for each in repairs if each not in useful], "the finding stayed")
        for each in useful:
            self._verdicts[each] = each._replace(
                state=State.EDITED if _key(each.finding) in left | untried else State.MENDED
            )
        self._kept += useful
        self._is_current = len(useful) == len(repairs)

    def _reject(self, repairs: Iterable[Repair], why: str) -> None:
        self._verdicts |= {each: Repair(each.finding, State.TAKEN_BACK, obstacle=why) for each in repairs}

    def _rebuilt(self) -> Result:
        """Many a Makefile does not know that an image depends on a header or a script."""
        self._builds += 1
        result = self._build()
        stale = [
            each for each in (Freshness(image.record) for image in result.check.checked) if each.why_stale()
        ]
        for source in {one.path for each in stale for one in each.files if one.is_text and one.is_direct}:
            if source.startswith(os.path.join(os.getcwd(), "")) and os.path.isfile(source):
                os.utime(source)
        return self._build() if stale else result

    def _harm(self, repairs: Sequence[Repair]) -> str | None:
        """A build that failed before may now get further, and so show errors that were there all along."""
        before, after = self._linked_before, _linked(self.result.check)
        is_worse = any(name not in after or after[name] < has_linked for name, has_linked in before.items())
        if self.result.status and (is_worse or not self._before.status):
            return "the build then failed"
        # An error about no checked image is about a file that this build did not link, such as an old copy.
        known = {(each.name, each.image) for each in _errors(self._before.check)}
        judged = {name for name in self.result.check.images if before.get(name) or not self._before.status}
        new = [
            each
            for each in _errors(self.result.check)
            if (each.name, each.image) not in known
            and (each.image in judged or (each.image not in before and self._may_cause(repairs, each)))
        ]
        return f"it led to another error: {new[0].message}" if new else None

    def _may_cause(self, repairs: Sequence[Repair], error: Finding) -> bool:
        """No build without the edits reached this link, so only what it fails on can tell."""
        image = next((each for each in self.result.check.checked if each.name == error.image), None)
        if not image or error.code not in LINK_ERRORS:
            return False
        paths = {os.path.realpath(one.path) for each in repairs for one in each.replacements}
        if paths.isdisjoint(os.path.realpath(each.path) for each in Freshness(image.record).files):
            return False
        # An edit may change a definition's symbol, or keep it, with all that it needs and takes up.
        changes = (one for each in repairs if each.finding.remedy for one in each.finding.remedy.changes)
        names = {each.finding.name for each in repairs}
        names.update(each.text for each in changes if isinstance(each, Edit))
        subjects = (error.name, *(each.name for each in error.chain[:1]))
        return error.code == "region-overflow" or not names.isdisjoint(subjects)


def _linked(check: Check) -> dict[str, bool]:
    """For each image whose record is up to date, whether its link succeeded."""
    return {each.name: not each.failure for each in check.checked if not Freshness(each.record).why_stale()}


def _errors(check: Check) -> list[Finding]:
    return [each for each in check.findings if each.severity == Severity.ERROR]


def _key(finding: Finding) -> tuple[object, ...]:
    """A definition that is now lost at a later stage has another code, and is still not mended.

    Nor is a name that the link still fails on, whichever file gets the blame now.
    """
    return finding.name, finding.image, None if finding.code in LINK_ERRORS else finding.file
