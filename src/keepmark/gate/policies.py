"""Which policy files bear on which images, and whether all that they ask for was applied to one."""

import os
from collections.abc import Sequence
from functools import cache

from keepmark.gate.coverage import Coverage, unchecked
from keepmark.model.stack import StackPolicy
from keepmark.policy.model import Policy, nearest_policy
from keepmark.policy.reader import read_policy
from keepmark.policy.vendor import fitting_vendors
from keepmark.query.items import LinkedImage
from keepmark.query.sources import files_under
from keepmark.record.container import SUFFIX


class Policies:
    """The file that was named; or else the nearest to the working folder, and the nearest to each image."""

    def __init__(
        self, given: str | None = None, plugins: Sequence[str] = (), folders: Sequence[str] = ()
    ) -> None:
        """`folders` are those of a build that was run. Without them, only some images were asked about."""
        self._given, self._folders, self._read = given, folders, cache(read_policy)
        main = given or nearest_policy(".")
        self._main = (read_policy(main) if main else Policy())._replace(plugins=tuple(plugins))
        self.is_partial = False  # The build stopped, which is an error already.
        self.other_tables: list[str] = []

    def of(self, image: LinkedImage) -> list[Policy]:
        return self._near([os.path.dirname(image.names[0])])

    def on_stack(self, image: LinkedImage) -> list[StackPolicy]:
        """The tables `stack` that apply to an image."""
        return [table for each in self.of(image) if (table := each.for_image(image.names).stack) is not None]

    def around(self, images: Sequence[LinkedImage]) -> list[Policy]:
        return self._near([*self._folders, *(os.path.dirname(each.names[0]) for each in images)])

    def _near(self, folders: Sequence[str]) -> list[Policy]:
        paths = dict.fromkeys(() if self._given else map(nearest_policy, dict.fromkeys(folders)))
        return [self._main, *(self._read(each) for each in paths if each and each != self._main.path)]

    def enter(self, images: Sequence[LinkedImage], coverage: Coverage) -> None:
        if self.is_partial or any(each.failure for each in images):
            return
        for policy in self.around(images):
            if keys := policy.demands:
                message = f"no image was checked against `{'`, `'.join(keys)}`"
                fix = "Name the image, or run a build that links it."
                coverage.expect(policy.path, unchecked(policy.path or "--plugin", message, fix))
            own = (policy.for_image(each.names) for each in images if policy in self.of(each))
            for entry in dict.fromkeys(entry for each in own for entry in each.vendor):
                message = f"`{entry}` in `vendor` fits no file of any image that was checked"
                fix = "Correct it, or remove it." + " An image alone needs `-g`." * any(
                    each.is_lone for each in images
                )
                finding = unchecked(entry, message, fix, policy.place("vendor", entry))
                coverage.expect((policy.path, "vendor", entry), finding.error_if(False))
            for pattern, table in policy.image.items():
                if not any(policy.is_about(pattern, each.names) for each in images) and self._is_for_another(
                    policy, pattern
                ):
                    self.other_tables.append(pattern)
                    continue
                message = f'the table [image."{pattern}"] fits no image that was checked'
                fix = "Correct its name, or build and check that image too."
                finding = unchecked(pattern, message, fix, policy.place("image", pattern))
                coverage.expect((policy.path, pattern), finding.error_if(table.demands or table.strict))

    def _is_for_another(self, policy: Policy, pattern: str) -> bool:
        """Whoever names some images need not name the project's others."""
        files = () if self._folders else files_under([os.path.dirname(policy.path) or "."])
        return any(policy.is_about(pattern, [each.removesuffix(SUFFIX)]) for each in files)

    def strike_off(self, image: LinkedImage, coverage: Coverage) -> None:
        for policy in self.of(image):
            coverage.checked(policy.path)
            for entry in fitting_vendors(image, policy.for_image(image.names)):
                coverage.checked((policy.path, "vendor", entry))
            for pattern in policy.image:
                if policy.is_about(pattern, image.names):
                    coverage.checked((policy.path, pattern))
