"""The policy's `vendor`: the folders whose code a team builds and does not edit."""

from collections.abc import Iterable

from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.query.symtab import locations


def set_vendor(image: Image, policies: Iterable[Policy]) -> None:
    """From now on, cuts in this image avoid the files that these policies call a vendor's."""
    named = [each for each in policies if each.vendor]
    image.nodes.set_vendor(
        row
        for row in range(len(image.record.files) if named else 0)
        for policy in named
        if all(policy.lies_in(path, *policy.vendor) for path in locations(image.symtab, row))
    )


def fitting_vendors(image: Image, policy: Policy) -> list[str]:
    """The entries that fit some file of this image."""
    rows = range(len(image.record.files) if policy.vendor else 0)
    paths = {path for row in rows for path in locations(image.symtab, row)}
    return [each for each in policy.vendor if any(policy.lies_in(path, each) for path in paths)]
