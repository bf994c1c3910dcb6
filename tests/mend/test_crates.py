"""`crate-not-linked` heeds what Cargo.toml says of a dependency."""

import pytest

PACKAGE = '[package]\nname = "%s"\nversion = "0.1.0"\n'
EDITION = 'edition = "2021"\n'
CRATES = {
    "reg/Cargo.toml": PACKAGE % "reg" + EDITION,
    "reg/src/lib.rs": """
        use std::sync::atomic::*;
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        pub fn add() { COUNT.fetch_add(1, Ordering::SeqCst); }
        pub fn count() -> usize { COUNT.load(Ordering::SeqCst) }
    """,
    "plug/Cargo.toml": PACKAGE % "plug" + EDITION + '[dependencies]\nreg.path = "../reg"',
    "plug/src/lib.rs": """
        extern "C" fn start() { reg::add() }
        #[used] #[link_section = ".init_array"] static START: extern "C" fn() = start;
    """,
    "src/main.rs": "extern crate reg;\nfn main() { assert_eq!(reg::count(), 1); }\n",
}
PLUG, OPTIONAL = 'plug.path = "plug"\n', 'plug = { path = "plug", optional = true }\n'
BUILD = "cargo build -q --offline"


def write(project, rest, edition=EDITION):
    manifest = PACKAGE % "app" + edition + '[dependencies]\nreg.path = "reg"\n' + rest
    project.write({**CRATES, "Cargo.toml": manifest})


@pytest.mark.parametrize(
    ("edition", "rest", "line"),
    [
        ("", PLUG, "extern crate plug as _;"),
        (EDITION, PLUG + "[profile.dev]\nlto = true\nopt-level = 2", "use plug as _;"),
        (EDITION, OPTIONAL, '#[cfg(feature = "plug")] use plug as _;'),
        (
            EDITION,
            f"[target.'cfg(unix)'.dependencies]\n{OPTIONAL}[features]\nmore = ['dep:plug']",
            '#[cfg(all(unix, feature = "more"))] use plug as _;',
        ),
    ],
)
def test_the_edit_suits_every_configuration(project, edition, rest, line):
    write(project, rest, edition)
    project.run(f"keepmark fix -- {BUILD} --all-features")
    assert (project.path / "src/main.rs").read_text().splitlines()[-1] == line
    project.run("target/debug/app")
    project.run(BUILD)


@pytest.mark.parametrize(("naming", "status"), [("use plug as _;", 0), ("", 1)])
def test_a_dependency_for_tests_is_an_error_only_if_none_names_it(project, naming, status):
    write(project, "[dev-dependencies]\n" + PLUG)
    test = "#[test] fn counts() { reg::count(); }\n"
    project.write({"tests/with.rs": naming + test, "tests/without.rs": test})
    project.run(f"keepmark fix -- {BUILD} --test with --test without", status)
    assert (project.path / "tests/without.rs").read_text() == test


@pytest.mark.parametrize("source", ["use plug as _;", ""])
def test_a_library_that_only_names_the_crate(project, source):
    write(project, 'bundle.path = "bundle"')
    manifest = PACKAGE % "bundle" + EDITION + '[dependencies]\nplug.path = "../plug"'
    project.write({"bundle/Cargo.toml": manifest, "bundle/src/lib.rs": source})
    project.run(f"keepmark fix -- {BUILD}")
    assert ("use bundle as _;" in (project.path / "src/main.rs").read_text()) == bool(source)
    project.run("target/debug/app", status=0 if source else 101)
