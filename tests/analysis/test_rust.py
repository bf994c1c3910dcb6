import pytest

from elf_links import why

FILES = {
    "Cargo.toml": """
        [package]
        name = "app"
        version = "0.1.0"
        edition = "2021"
        [dependencies]
        plugin = { path = "plugin" }
    """,
    "src/main.rs": """
        #[used]
        static STAMP: [u8; 5] = *b"stamp";
        #[used]
        #[link_section = "plugins"]
        static OWN: fn() -> u32 = || 1;
        fn main() { std::process::exit(plugin::version() as i32) }
    """,
    "plugin/Cargo.toml": '[package]\nname = "plugin"\nversion = "0.1.0"\nedition = "2021"\n',
    "plugin/src/lib.rs": """
        pub fn version() -> u32 { 0 }
        pub fn spare() -> u32 { 9 }
        fn hello() -> u32 { 2 }
        #[used]
        #[link_section = "plugins"]
        static HELLO: fn() -> u32 = hello;
    """,
}


def test_a_cargo_build(project):
    project.write(FILES).build("cargo build --offline --quiet")
    image = "target/debug/app"
    report = project.json(f"check {image}")
    marks = {each["name"]: (each["marks"], each["fate"]) for each in report["marks"]}
    assert marks["app::STAMP"] == (["retain"], "kept")
    assert marks["app::OWN"] == marks["plugin::HELLO"] == (["retain", "section"], "kept")
    assert (report["unexplained"], report["unwatched_objects"], report["findings"]) == (0, 0, [])
    assert {each["file"] for each in report["marks"]} == {None}
    assert [step["name"] for step in why(project, "plugin::hello", image)[0]["chain"]] == [
        "plugin::HELLO",
        "plugin::hello",
    ]
    (spare,) = why(project, "plugin::spare", image)
    assert spare["cause"] == "unreferenced"
    assert ".rlib(" in spare["object"]


@pytest.mark.parametrize("name", ["std::thread::sleep", "app::Key::dump", "app::Dump::dump", "app::Key::new"])
def test_forbid_takes_a_name_as_the_source_writes_it(project, name):
    source = """trait Dump { fn dump(&self) {} } struct Key;
        impl Key { fn new() -> Key { Key } } impl Dump for Key { fn dump(&self) { print!("k") } }
        fn main() { Key::new().dump(); std::thread::sleep(Default::default()) }"""
    project.write({"app.rs": source, "keepmark.toml": f'forbid = ["{name}", "app::dump"]'}).build(
        "rustc app.rs"
    )
    (finding,) = project.json("check app")["findings"]
    assert finding["code"] == "forbidden-present" and finding["name"].endswith(name.rpartition(":")[2])
