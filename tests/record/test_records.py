import shutil

import pytest

from elf_links import START, compile_plainly, fate, ld


@pytest.fixture
def built(project):
    compile_plainly(project, {"a.c": START + "int spare = 1;"})
    return project.build(f"{ld('lld')} --gc-sections a.o -o app")


def error_of(project, arguments="why app spare"):
    (line,) = project.run(f"keepmark {arguments}", status=2).stderr.splitlines()
    return line


def test_an_image_can_be_stripped_renamed_or_gone(built):
    built.run("strip app")
    assert fate(built, "spare") == ("lost", "unreferenced")
    built.run("strip app -o copy")
    assert fate(built, "spare", "copy") == ("lost", "unreferenced")
    for name in ("app", "a.o", "a.c"):
        (built.path / name).unlink()
    assert fate(built, "spare", "app.keepmark") == ("lost", "unreferenced")


def test_a_record_older_than_its_image_is_noticed(built):
    built.run(f"{ld('lld')} a.o -o app")
    assert "app.keepmark: the record is older than the contents of app" in error_of(built)


def test_an_image_with_no_record(built):
    (built.path / "app.keepmark").unlink()
    assert "app: no record of its link" in error_of(built, "check app")
    assert "nowhere: No such file" in error_of(built, "check nowhere")
    built.run("ar qc liba.a a.o")
    assert "liba.a: an archive has no record" in error_of(built, "check liba.a")
    assert "not both" in error_of(built, "check app -- true")


def test_a_libtool_script_stands_for_its_image(built):
    built.write({".libs/keep": "", "tool": "#!/bin/sh\n"}).build(
        f"{ld('lld')} --gc-sections a.o -o .libs/tool"
    )
    assert fate(built, "spare", "tool") == ("lost", "unreferenced")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged record"),
        (lambda data: data[:-9], "damaged record"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "damaged record"),
        (lambda data: data[:12] + b"\xff" + data[13:], "damaged record"),
        (lambda data: data[:8] + b"\x63" + data[9:], "record format 99"),
    ],
)
def test_a_damaged_record(built, damage, message):
    built.write({"app.keepmark": damage((built.path / "app.keepmark").read_bytes())})
    assert f"app.keepmark: {message}" in error_of(built)


def test_a_record_that_cannot_be_written_leaves_the_build_whole(built):
    shutil.copy(built.path / "app", built.path / "before")
    # The limit lets the image through, and stops the record as a full disk would.
    limit = f"trap '' XFSZ; ulimit -f 2; exec keepmark run -- {ld('lld')} --gc-sections a.o -o app"
    (warning,) = built.run(["bash", "-c", limit]).stderr.splitlines()
    assert "app.keepmark: cannot write: File too large" in warning
    assert sorted(path.name for path in built.path.iterdir()) == ["a.c", "a.o", "app", "before"]
    assert (built.path / "app").read_bytes() == (built.path / "before").read_bytes()
