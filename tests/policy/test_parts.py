"""Parts of a project in the policy: `vendor`, and budgets for a share, a directory or an archive."""

import shutil

import pytest

import keepmark
from elf_links import ARM
from keepmark.errors import KeepmarkError
from samples import FIRMWARE, SPLIT
from support import Project

SOURCES = {
    "board.ld": FIRMWARE["board.ld"],
    "board/startup.c": FIRMWARE["startup.c"],
    "sdk/rtos/heap.c": """
        static char pool[6000];
        __attribute__((noipa)) void *take(int at) { return pool + at; }
    """,
    "sdk/rtos/queue.c": "void *take(int); void *queue_new(int size) { return take(size); }",
    "net/crc.c": "const char crc_table[1000] = {1}; int crc(int at) { return crc_table[at]; }",
    "app/main.c": """
        void *queue_new(int); int crc(int);
        int main(void) { return crc((int)queue_new(8)); }
    """,
}
LINK = f"{ARM} startup.o main.o heap.o queue.o libnet.a -nostdlib -Wl,--gc-sections"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("parts")).write(SOURCES)
    project.build(f"{ARM} -g -Os {SPLIT} -c {' '.join(each for each in SOURCES if each.endswith('.c'))}")
    project.run("ar rcs libnet.a crc.o")
    project.build(f"{LINK} -T board.ld -Wl,-Map=fw.map -o fw.elf")
    (project.path / "release").mkdir()
    shutil.copy(project.path / "fw.elf", project.path / "release")
    return project


@pytest.fixture
def policy(built, monkeypatch):
    monkeypatch.chdir(built.path)
    yield lambda text: built.write({"keepmark.toml": text})
    (built.path / "keepmark.toml").unlink(missing_ok=True)


def findings(path, **options):
    found = keepmark.open(path, **options).check(image_only="release" in path).findings
    return {each.name: (each.code, each.excess) for each in found if each.severity == "error"}


@pytest.mark.parametrize("path", ["fw.elf", "release/fw.elf"])
def test_a_cut_stays_out_of_a_vendors_folders(policy, path):
    def cut():
        return [each[:2] for each in keepmark.open(path).why("pool")[0].cut.references]

    assert cut() == [("take", "pool")]
    for folder in ("sdk", "./sdk/", "*/rtos"):
        policy(f'vendor = ["{folder}"]\nforbid = ["take"]')
        assert cut() == [("main", "queue_new")]
    [finding] = keepmark.open(path).check(image_only=True).findings
    assert "from `main` (app/main.c:2) to `queue_new`" in finding.fix
    policy('vendor = ["sd", "net"]')
    assert cut() == [("take", "pool")]
    [finding] = keepmark.open(path).check(image_only=True).findings
    assert (finding.name, finding.code, finding.severity) == ("sd", "incomplete", "note")


def test_an_overflow_asks_for_a_smaller_heap_and_not_for_none(built, policy):
    policy('vendor = ["sdk"]').write({"small.ld": SOURCES["board.ld"].replace("64K", "4K")})
    built.run(f"keepmark run -- {LINK} -T small.ld -o small.elf", status=1)
    [finding] = keepmark.open("small.elf").check().findings
    assert finding.fix.startswith("Make `pool` (sdk/rtos/heap.c, 6,000 bytes) smaller by 1,904 bytes.")
    assert "Or remove the reference from `main`" in finding.fix and "from `take`" not in finding.fix


def test_an_overflow_does_not_ask_to_do_without_a_destructor(project):
    source = """
        struct Log { Log(); ~Log(); }; extern const char table[3000];
        __attribute__((noipa)) Log::Log() {}
        __attribute__((noipa)) Log::~Log() { asm(".skip 4000"); }
        const char table[3000] = {1};
        extern "C" int Reset_Handler(int at) { Log log; return table[at]; }
    """
    project.write({"a.cpp": source, "board.ld": SOURCES["board.ld"].replace("256K", "6K")})
    link = f"{ARM} -Os -fno-exceptions {SPLIT} a.cpp -nostdlib -T board.ld -Wl,--gc-sections -o app"
    project.run(f"keepmark run -- {link}", status=1)
    [finding] = keepmark.open(project.path / "app").check().findings
    assert "to `table`" in finding.fix and "~Log" not in finding.fix


def test_a_share_of_a_region(policy):
    policy('budget = { RAM = "9%", FLASH = "1%" }')
    over = {"RAM": ("over-budget", 6000 - 65536 * 9 // 100)}
    assert findings("fw.elf") == findings("release/fw.elf", script="board.ld") == over
    assert findings("release/fw.elf") == dict.fromkeys(("RAM", "FLASH"), ("incomplete", None))


@pytest.mark.parametrize(("path", "map"), [("fw.elf", None), ("release/fw.elf", "fw.map")])
def test_a_directory_and_an_archive(built, policy, path, map):
    size = int(built.run("size crc.o").stdout.split()[9])
    policy("""
        [budget.directory]
        sdk = { RAM = 5999, FLASH = "1%" }
        net = 1000
        ap = 1000
        [budget.archive]
        "libnet.a".FLASH = 1000
        "lib*.a" = 2000
    """)
    assert findings(path, map=map) == {
        "sdk in RAM": ("over-budget", 1),
        "net": ("over-budget", size - 1000),
        "ap": ("incomplete", None),
        "libnet.a in FLASH": ("over-budget", size - 1000),
    }


def test_an_archive_that_an_image_alone_does_not_show_cannot_pass(policy):
    policy('budget.archive."libnet.a" = 4000')
    assert findings("release/fw.elf") == {"libnet.a": ("incomplete", None)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('budget.total = "90%"', "cannot be a share"),
        ('budget.directory.net = "9%"', "cannot be a share"),
        ("budget.directry.net = 9", "did you mean `directory`"),
        ("budget.directory.net.FLSH = 9", "did you mean `FLASH`"),
        ("budget.directory.net = {}", "needs a name and a size"),
        ('vendor = "sdk"', "must be a list"),
    ],
)
def test_a_bad_entry_is_refused(policy, text, cause):
    policy(text)
    with pytest.raises(KeepmarkError, match=cause):
        findings("fw.elf")


@pytest.mark.parametrize("path", ["fw.elf", "release/fw.elf"])
def test_a_vendors_template_is_the_vendors_in_any_file(project, monkeypatch, path):
    header = """
        template <class T> __attribute__((noipa)) T *make() { return (T *)take(sizeof(T)); }
        __attribute__((noipa)) static inline void *spare() { return take(1); }
    """
    source = """
        __attribute__((noipa)) void *take(int at) { static char pool[600]; return pool + at; }
        #include "etl/make.h"
        extern "C" int Reset_Handler() { return *make<int>() + *(char *)spare(); }
    """
    project.write({"etl/make.h": header, "a.cpp": source, "board.ld": SOURCES["board.ld"]})
    project.build(f"{ARM} -g -Os {SPLIT} a.cpp -nostdlib -T board.ld -Wl,--gc-sections -o fw.elf")
    project.run("install -D fw.elf release/fw.elf")
    monkeypatch.chdir(project.path)
    project.write({"keepmark.toml": 'vendor = ["etl"]'})
    image = keepmark.open(path)
    assert {each[:2] for each in image.why("take")[0].cut.references} == {
        ("Reset_Handler", "make<int>"),
        ("Reset_Handler", "spare"),
    }
    assert "etl" not in [each.name for each in image.check(image_only=True).findings]


def test_an_image_checked_elsewhere_names_its_sources_from_their_root(built, project):
    project.write({"keepmark.toml": 'forbid = ["take"]'}).run(f"cp {built.path}/fw.elf .")
    text = project.run("keepmark check fw.elf --image-only", status=1).stdout
    assert "from `queue_new` (sdk/rtos/queue.c:1)" in text and f"The sources are in {built.path}.\n" in text


def test_a_constant_that_looks_like_padding_cannot_pass_a_directory(project, monkeypatch):
    source = """
        void _start(void) {}
        asm(".pushsection .rodata; .balign 64; .globl low, high; low: .word 1; .size low, 4;"
            ".fill 60, 1, 7; high: .word 2; .size high, 4; .popsection");
    """
    project.write({"net/a.c": source}).build(f"{ARM} -g -Os -nostdlib net/a.c -o fw.elf")
    (project.path / "release").mkdir()
    shutil.copy(project.path / "fw.elf", project.path / "release")
    monkeypatch.chdir(project.path)
    project.write({"keepmark.toml": "budget.directory.net = 40"})
    assert findings("fw.elf")["net"][0] == "over-budget"
    assert findings("release/fw.elf") == {"net": ("incomplete", None)}
