"""With a translated toolchain, the user's messages stay translated and the answers stay the same."""

import os
import shutil
import subprocess

import pytest

from support import need

SOURCES = {
    "é.c": """
        __attribute__((used)) static const char größe[] = "1";
        __attribute__((used, retain)) const char 名前[] = "1";
        __attribute__((section(".fast"))) static int twïce(int v) { return v * 2; }
        int main(int argc, char **argv) { int unused; return twïce(argc); }
    """,
    "ü.c": "__attribute__((constructor)) void bööt(void) {}\n",
    "bad.c": "void händler(void); int main(void) { händler(); }\n",
    "private.c": "static void händler(void) {}\n",
    "mixed.c": """
        __attribute__((used, section(".table"))) int loose = 1;
        __attribute__((used, retain, section(".table"))) int pinned = 2;
    """,
}
CAUSES = {"größe": "unreferenced", "名前": "retain", "twïce": "inlined", "bööt": "member-not-loaded"}


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    """A folder for LOCPATH. French has translations of GCC, GNU ld and gold, and Latin-1 is not UTF-8."""
    need("gcc", "ld.gold")
    for path, package in [
        ("/usr/share/i18n/locales/fr_FR", "locales"),
        ("/usr/share/locale/fr/LC_MESSAGES/gcc-12.mo", "gcc-12-locales"),
    ]:
        if not (os.path.exists(path) and shutil.which("localedef")):
            pytest.skip(f"needs the package {package}")
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "fr_FR", "-f", "ISO-8859-1", folder / "fr_FR.ISO-8859-1"], check=True)
    return folder


@pytest.fixture
def french(project, locales, monkeypatch):
    monkeypatch.setenv("LOCPATH", str(locales))
    monkeypatch.setenv("LC_ALL", "fr_FR.ISO-8859-1")
    monkeypatch.setenv("LANGUAGE", "fr")
    return project.write(SOURCES)


@pytest.mark.parametrize("options", ["-fuse-ld=bfd", "-fuse-ld=gold", "-flto"])
def test_a_build_has_the_same_answers(french, options):
    cc = f"gcc -O2 -Wall -fdata-sections {options}"
    build = f"{cc} -c é.c ü.c && gcc-ar rcs libü.a ü.o && {cc} é.o libü.a -Wl,--gc-sections -o äpp"
    plain, watched = (french.run([*launcher, "sh", "-c", build]) for launcher in ([], ["keepmark", "run"]))
    assert "inutilis" in plain.stderr and watched.stderr == plain.stderr
    check = french.json("check äpp")
    assert {mark["name"]: mark["cause"] for mark in check["marks"]} == CAUSES
    assert check["unexplained"] == 0
    assert "é.c:2: `名前` (used, retain) is kept" in french.run("keepmark why äpp 名前").stdout


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_a_failed_link_is_explained(french, linker):
    done = french.run(f"keepmark check -- gcc -fuse-ld={linker} bad.c private.c", status=1)
    assert "undefined reference" not in done.stderr and "händler" in done.stderr
    assert "private.c: error: `händler` is undefined: this definition is private" in done.stdout


def test_enforcing_hides_a_translated_warning_with_its_note(french):
    german = {"LANGUAGE": "de"}  # in French a note is a note
    assert "Anmerkung:" in french.run("gcc -c mixed.c", env=german).stderr
    assert french.run("keepmark run --enforce gcc -Werror -c mixed.c", env=german).stderr == ""
