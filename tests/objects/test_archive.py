import pytest

from keepmark.errors import KeepmarkError
from keepmark.objects.archive import members
from keepmark.objects.contents import open_contents

FILES = {"a.o": b"even", "a name longer than sixteen bytes.o": b"odd", "sub/a.o": b"twin"}


@pytest.mark.parametrize("mode", ["--format=gnu qc", "--format=bsd qc", "--format=coff qc", "qcT"])
def test_members_of_each_kind_of_archive(project, mode):
    project.write(FILES).run(["llvm-ar-22", *mode.split(), "lib.a", *FILES])
    found = [(each.member, bytes(each.data)) for each in members(open_contents(project.path / "lib.a"))]
    assert found == [
        (name if "T" in mode else name.removeprefix("sub/"), data) for name, data in FILES.items()
    ]


def test_a_truncated_archive_is_named(project):
    project.write(FILES).run(["ar", "qc", "lib.a", *FILES])
    project.write({"lib.a": (project.path / "lib.a").read_bytes()[:-2]})
    with pytest.raises(KeepmarkError, match=r"lib\.a: damaged or truncated: a member lies past the end"):
        list(members(open_contents(project.path / "lib.a")))
