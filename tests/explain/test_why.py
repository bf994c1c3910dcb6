import os
import pty
import subprocess

import pytest

from elf_links import SPLIT, why
from keepmark.gate.rules import CODES
from keepmark.graph.kinds import Root
from keepmark.model.fates import Cause
from support import Project

SOURCE = r"""
    namespace net { void open(int) {} void open(char) {} struct Socket { Socket(); void close(); }; }
    net::Socket::Socket() {}
    void net::Socket::close() {}
    void größe() {}
    int hostile asm("\"red\033[31m\"") = 1;
    extern "C" void close() {}
    extern "C" int _start() { static int calls; net::open(1); return calls++; }
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("why")).write({"a.cpp": SOURCE})
    return project.build(f"g++ {SPLIT} -nostdlib -static -Wl,--gc-sections a.cpp -o app")


@pytest.mark.parametrize(
    ("name", "symbols"),
    [
        ("net::open", {"_ZN3net4openEi", "_ZN3net4openEc"}),
        ("open", {"_ZN3net4openEi", "_ZN3net4openEc"}),
        ("_ZN3net4openEc", {"_ZN3net4openEc"}),
        ("close", {"close"}),
        ("Socket::close", {"_ZN3net6Socket5closeEv"}),
        ("net::Socket::Socket", {"_ZN3net6SocketC1Ev", "_ZN3net6SocketC2Ev"}),
        ("calls", {"_ZZ6_startE5calls"}),
        ("größe", {"_Z7größev"}),
        ("*clo?e", {"close", "_ZN3net6Socket5closeEv"}),
    ],
)
def test_names(app, name, symbols):
    assert {each["symbol"] for each in why(app, name)} == symbols


def test_an_unknown_name_gets_near_matches(app):
    assert "did you mean net::open" in app.run("keepmark why app opne", status=1).stderr
    assert app.json("why app opne")["definitions"] == []


def test_text_shows_the_chain(app):
    lines = app.run("keepmark why app _ZN3net4openEi").stdout.splitlines()
    assert lines[0] == "a.cpp: `net::open` is kept [entry]"
    assert [line.split()[:3] for line in lines[1:3]] == [
        ["_start", "(the", "entry"],
        ["refers", "to", "net::open"],
    ]


def test_a_name_cannot_steer_the_terminal(app):
    assert r"red\x1b[31m" in app.run("keepmark why app 'red*'").stdout


@pytest.mark.parametrize(("variables", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(app, variables, is_coloured):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    subprocess.run(
        ["keepmark", "why", "app", "close"], cwd=app.path, stdout=terminal, env=environment, check=True
    )
    assert (b"\x1b[" in os.read(reader, 4096)) == is_coloured


def test_explain_describes_every_cause(project):
    assert {*Cause, *(root.label for root in Root)} <= CODES.keys()
    assert "-z nostart-stop-gc" in project.run("keepmark explain start-stop-gc").stdout.replace("\n", " ")
    assert "did you mean unreferenced" in project.run("keepmark explain unrefrenced", status=2).stderr
