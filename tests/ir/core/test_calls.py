"""Wrapping and replacing functions. Each program is run before the edit and after it."""

import contextlib

import pytest

from keepmark import ir

RAW = "-O2 -Xclang -disable-llvm-passes"
C = """
    int printf(const char *, ...);
    #define KEPT __attribute__((noinline))
    struct big { long a[6]; };
    KEPT long by_value(struct big b) { return b.a[0]++ + b.a[5]; }
    KEPT struct big returned(signed char step, _Bool flag) { return (struct big){{step, 0, 0, 0, 0, flag}}; }
    KEPT static int fast(int x) { return x * x + 1; }
    KEPT __attribute__((ms_abi)) int windows(int a, int b) { return a - b; }
    KEPT __attribute__((const)) int pure(int x) { return x + 2; }
    KEPT static int held(int x) { return x * 3; }
    KEPT static int odd(long n);
    KEPT static int even(long n) { if (!n) return 1; __attribute__((musttail)) return odd(n - 1); }
    static int odd(long n) { if (!n) return 0; __attribute__((musttail)) return even(n - 1); }
    int absent(void) __attribute__((weak));
    int (*volatile table[])(int) = {held, pure};
    int (__attribute__((ms_abi)) *volatile other)(int, int) = windows;
    int main(int argc, char **argv) {
        struct big b = {{argc, 2, 3, 4, 5, 6}};
        pure(argc);
        printf("%ld %ld ", by_value(b) + by_value(b), returned(-argc, argc).a[0]);
        printf("%d %d %d %d ", fast(argc + 2), windows(9, argc), other(7, argc), table[0](argc));
        printf("%d %d %d %g\\n", table[1] == pure, absent ? absent() : 5, even(3000000 + argc), argc * .5);
    }
"""
CXX = """
    extern "C" int printf(const char *, ...);
    #define KEPT __attribute__((noinline))
    struct Base { virtual int f(int) = 0; virtual ~Base(); };
    Base::~Base() { printf("~"); }
    struct Derived : Base { int n; Derived(int); KEPT int f(int x) override { if (x) throw n; return n; } };
    KEPT Derived::Derived(int n) : n(n) {}
    template <class T> struct Holder { static int value; };
    template <class T> int Holder<T>::value = printf("init ");
    KEPT Derived make(int n) { return Derived(n); }
    int main(int argc, char **) {
        Base *volatile base = new Derived(make(argc));
        try { base->f(argc); } catch (int n) { printf("caught %d ", n); }
        printf("%d %d\\n", base->f(0), Holder<int>::value);
        delete base;
    }
"""


class Program:
    def __init__(self, project, source, options="", version=22, suffix="c"):
        self.project, self.compiler = project, f"clang{'++' * (suffix == 'cpp')}-{version}"
        project.write({f"a.{suffix}": source}).run(f"{self.compiler} {options} -S -emit-llvm a.{suffix}")
        self.module = ir.load(project.path / "a.ll")

    def run(self, options="-O2", status=0):
        self.module.save(self.project.path / "b.ll")
        assert self.project.run(f"{self.compiler} {options} b.ll -o app").stderr == ""
        return self.project.run("./app", status=status).stdout


def forwarder(module, old):
    """A wrapper made by hand, from bare types."""
    types = [each.type for each in old.parameters]
    wrapper = module.define(f"{old.name}.by_hand", old.return_type, types, linkage="internal")
    builder = ir.Builder(wrapper)
    builder.ret(builder.call(old, *wrapper.body.parameters))
    return wrapper


def count_calls(module, wrappers):
    """The program prints how often the wrappers ran, as its last word."""
    count = module.add_variable("count", "i64", 0, linkage="internal")
    for wrapper in wrappers:
        builder = ir.Builder(wrapper)
        builder.store(builder.binary("add", builder.load("i64", count), 1), count)
    builder = ir.Builder(report := module.define("report", "void", linkage="internal"))
    builder.call(
        module.declare("dprintf", "i32", ["i32", "ptr", "..."]), 1, b"%ld ", builder.load("i64", count)
    )
    builder.ret()
    module.add_destructor(report)


BUILDS = pytest.mark.parametrize(("options", "version"), [("-g", 22), ("-O2", 22), (RAW, 22), ("-g -O2", 14)])


@BUILDS
@pytest.mark.parametrize(
    ("source", "suffix", "least"), [(C, "c", 3000010), (CXX, "cpp", 8)], ids=["c", "c++"]
)
def test_every_function_can_be_wrapped(project, options, version, source, suffix, least):
    program = Program(project, source, options, version, suffix)
    before, module = program.run(), program.module
    count_calls(module, module.wrap_all(name for name in module.functions if not name.startswith("llvm.")))
    for level in ("-O0", "-O2"):
        count, _, printed = program.run(level).partition(" ")  # dprintf is not buffered, and so comes first
        assert printed == before and int(count) >= least


@BUILDS
def test_a_wrapper_from_bare_types_is_called_as_it_expects(project, options, version):
    program = Program(project, C, options, version)
    before, module = program.run(), program.module
    olds = [module.functions[name] for name in ("by_value", "returned", "fast", "windows", "held")]
    wrappers = [forwarder(module, old) for old in olds]
    for old, wrapper in zip(olds, wrappers, strict=True):
        module.replace_uses(old, wrapper)
    count_calls(module, wrappers)
    calls = 6 if (options, version) == ("-O2", 22) else 7  # It has merged the two calls of `by_value`.
    assert program.run("-O0") == program.run("-O2") == f"{calls} {before}"


@pytest.mark.parametrize("edit", ["replace_uses", "replace", "redirect", "wrap"])
def test_what_was_promised_of_the_old_callee_is_forgotten(project, edit):
    source = """
        int printf(const char *, ...); int calls;
        __attribute__((const, returns_nonnull)) int *find(int);
        __attribute__((noinline)) int *between(int x) { return find(x); }
        int main(int argc, char **argv) { calls = 0; int *p = between(argc); printf("%d %d", !p, calls); }
    """
    program = Program(project, source, RAW)
    project.run("opt-22 -S -passes=function(sroa,instcombine),function-attrs a.ll -o a.ll")
    module = program.module = ir.load(project.path / "a.ll")
    assert "memory" in module.functions["between"].attributes
    new = module.wrap("find") if edit == "wrap" else module.define("new", "ptr", ["i32"], linkage="internal")
    builder = ir.Builder(new)
    builder.store(1, module.variables["calls"])
    builder.at_end(new.body.blocks[0]).ret(0)
    if edit == "wrap":
        new.body.remove(new.body.calls())
    elif edit == "redirect":
        module.functions["between"].call_sites[0].redirect(new)
    else:
        getattr(module, edit)("find", new)
    assert program.run() == "1 1"


def test_a_function_that_gains_a_return_loses_the_range_of_its_result(project):
    source = """
        __attribute__((noinline)) int low(int x) { return x & 1; }
        int main(int argc, char **argv) { return low(argc) ^ argc; }
    """
    program = Program(project, source, "-O2")
    low = program.module.functions["low"]
    ir.Builder(low).at_end(low.body.blocks[0]).ret(9)
    assert "range(" not in program.module.functions["low"].text()
    program.run(status=8)


def test_wide_vectors_keep_their_registers(project):
    source = """
        typedef float wide __attribute__((vector_size(32)));
        wide twice(wide);
        void caller(wide *p) { *p = twice(*p); }
    """
    module = Program(project, source, "-mavx").module
    wrapper = forwarder(module, module.functions["twice"])
    wrapper.attributes.clear()
    module.replace_uses("twice", wrapper)
    assert wrapper.attributes.features["avx"]
    with pytest.raises(ir.IRError, match="pass vectors differently"):
        module.replace_uses("twice", module.add("declare <8 x float> @plain(<8 x float>)"))


def test_a_wrapper_needs_no_unwinder_on_bare_metal(project):
    source = "void tick(void) {} void start(void) { tick(); }"
    module = Program(project, source, "--target=thumbv7m-none-eabi").module
    module.wrap("tick")
    module.save(project.path / "b.ll")
    project.run("llc-22 -filetype=obj b.ll -o b.o")
    project.run("ld.lld-22 -e start b.o")


REFUSALS = """
    target triple = "riscv32-unknown-elf"
    @table = global ptr @held
    @alias = alias void (), ptr @held
    @local = thread_local global i32 0
    @plain = global i32 0
    declare void @copies(ptr byval([8 x i64]))
    declare void @points(ptr)
    declare void @ends() noreturn
    declare i32 @setjmp(ptr) returns_twice
    declare i32 @once(ptr)
    declare void @printf(ptr, ...)
    declare void @llvm.trap()
    declare void @outside()
    define internal fastcc void @held() { ret void }
    define void @handler() "interrupt"="machine" { ret void }
    define void @returns() { ret void }
    define internal fastcc void @via_alias() { call fastcc void @alias() ret void }
"""


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("m.replace_uses('copies', 'points')", r"parameter 0 is `ptr byval.*` in one, and `ptr` in"),
        ("m.replace('points', 'once')", "one is of type void"),
        ("m.replace_uses('held', 'returns')", "fastcc and ccc, and @table holds the address"),
        ("m.replace_uses('held', 'via_alias')", "would call itself"),
        ("m.replace_uses('ends', 'returns')", "@returns can return"),
        ("m.replace_uses('setjmp', 'once')", "returns twice"),
        ("m.replace_uses('local', 'plain')", "thread-local"),
        ("m.wrap_all(['points', 'setjmp'])", "returns twice"),
        ("m.wrap('handler')", "the hardware enters it"),
        ("m.wrap('printf')", "variadic"),
        ("m.wrap('llvm.trap')", "intrinsic"),
        ("m.wrap('points', 'once')", "already has"),
        ("m.wrap('table')", "not a function"),
        ("m.functions['held'].calling_convention = 'ccc'", "@table holds the address"),
        ("m.functions['returns'].calling_convention = 'fastcc'", "other modules may call it"),
        ("m.functions['printf'].calling_convention = 'fastcc'", "variadic"),
        ("m.functions['outside'].calling_convention = 'quickcc'", "no calling convention"),
        ("m.functions['held'].drop_body()", "@alias points to it"),
        ("m.add_constructor('points')", "of type void"),
        ("m.add_constructor('returns', 70000)", "priority"),
        ("m.variables['plain'].initializer = '@held'", "not a value of type i32"),
        ("m.variables['plain'].initializer = 1 << 40", "not a value of type i32"),
        ("m.variables['table'].initializer = '@missing'", "no global named"),
        ("m.add_variable('v', '[2 x i8]', '[i8 1]')", "not a value of type"),
        ("m.add_variable('v', '[2 x i8]', b'abc')", "3 bytes"),
        ("m.add_variable('v', '{ i8, ptr }', '{ i8 1, i32 0 }')", "expected a value of type ptr"),
        ("m.add_variable('v', '%missing')", "no type named"),
        ("m.add_type('t', 'i32')", "a named type is a structure"),
    ],
)
def test_an_edit_that_would_change_the_meaning_is_refused(parse, edit, message):
    module = parse(REFUSALS)
    before = module.text()
    with pytest.raises(ir.IRError, match=message):
        exec(edit, {"m": module})
    assert module.text() == before


@pytest.mark.parametrize("version", [14, 22])
def test_constructors_initializers_conventions_and_dropped_bodies(project, version):
    source = """
        int printf(const char *, ...);
        __attribute__((constructor(200))) static void own(void) { printf("own "); }
        __attribute__((noinline, const)) int answer(void) { return 1; }
        __attribute__((noinline)) static int add(int a, int b) { return a - b; }
        int one(void) { return 1; } int two(void) { return 2; }
        int (*chosen)(void) = one; extern int level; char name[6] = "old"; int common;
        struct { int n; int (*f)(void); } pair;
        int main(void) {
            printf("%d %d %d %d %s %d %d", answer(), add(5, 3), chosen(), level, name, common, pair.f());
        }
    """
    program = Program(project, source, f"-g -fcommon {RAW}", version)
    module = program.module
    for priority in (300, 101):
        builder = ir.Builder(early := module.define(f"early{priority}", "void", linkage="internal"))
        builder.call(module.functions["printf"], b"%d ", priority)
        builder.ret()
        module.add_constructor(early, priority)
    values = {"chosen": module.functions["two"], "level": 7, "name": b"new", "common": 4}
    for name, value in (values | {"pair": "{ i32 1, ptr @two }"}).items():
        module.variables[name].initializer = value
    module.functions["add"].calling_convention = "win64cc"
    module.functions["answer"].drop_body()
    project.write({"other.c": "int answer(void) { return 42; }"})
    assert program.run("-O2 other.c") == "101 own 300 42 2 2 7 new 4 2"


def test_a_callee_sees_a_slot_that_new_code_has_handed_out(project):
    source = """
        int *volatile slot;
        __attribute__((noinline)) int read_slot(void) { volatile int junk[8] = {0}; return *slot + junk[1]; }
        int main(void) { return read_slot(); }
    """
    program = Program(project, source, "-O2")
    builder = ir.Builder(program.module.functions["main"])
    local = builder.insert("alloca i32")
    builder.store(6, local)
    builder.store(local, program.module.variables["slot"])
    program.run(status=6)


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu"])
def test_variable_arguments_survive_calls_in_the_wrapper(project, target):
    source = """
        int printf(const char *, ...); int dprintf(int, const char *, ...);
        void noise(void) { dprintf(2, "%g %g %d %d %d %d", 9., 9., 9, 9, 9, 9); }
        int main(void) { printf("%g %d %d %d %d %d %d %d %d %g", 1.5, 1, 2, 3, 4, 5, 6, 7, 8, 2.5); }
    """
    module = Program(project, source, f"--target={target}").module
    ir.Builder(module.wrap("printf")).call(module.functions["noise"])
    module.save(project.path / "b.ll")
    for level in ("-O0", "-O2"):
        project.run(f"clang-22 --target={target} {level} -static b.ll -o app")
        done = project.run(f"qemu-{target.partition('-')[0]} ./app")
        assert (done.stdout, done.stderr) == ("1.5 1 2 3 4 5 6 7 8 2.5", "9 9 9 9 9 9")


def test_new_functions_have_the_branch_protection_of_the_others(project):
    source = "void outside(void); void f(void) { outside(); }"
    module = Program(project, source, "--target=aarch64-linux-gnu -mbranch-protection=standard").module
    for new in (module.wrap("outside"), module.define("early", "void")):
        assert new.attributes["sign-return-address"] == "non-leaf"
        assert "branch-target-enforcement" in new.attributes and "uwtable" in new.attributes


INLINE = """
    extern "C" int printf(const char *, ...);
    template <class T> struct Box { T n; KEPT Box(T n) : n(n) {} KEPT virtual ~Box() { printf("~"); } };
    KEPT inline int twice(int x) { static int calls = printf("once "); return 2 * x + calls; }
""".replace("KEPT", "__attribute__((noinline))")


@pytest.mark.parametrize("edit", ["rename", "internal", "private", "replace"])
@pytest.mark.parametrize("name", ["_Z5twicei", "_ZN3BoxIiEC2Ei", "_ZN3BoxIiED0Ev"])
def test_a_changed_comdat_does_not_stand_in_for_another_modules(project, edit, name):
    other = "int other() { delete new Box<int>(1); return twice(3); } template struct Box<int>;"
    project.write({"other.cpp": INLINE + other}).run("clang++-22 -O1 -c other.cpp")
    own = 'int other(); int main() { delete new Box<int>(2); printf("%d", twice(other())); }'
    program = Program(project, f"{INLINE}{own} template struct Box<int>;", RAW, suffix="cpp")
    before, module = program.run("other.o"), program.module
    if edit == "rename":
        module.rename({name: "renamed"})
    elif edit == "replace":
        module.replace(name, module.clone(name, "twin"))
    else:
        module.functions[name].linkage = edit
    assert program.run("other.o") == before
    project.run("clang++-22 b.ll other.o -o app")
    assert project.run("./app").stdout == before


def test_a_renamed_function_is_still_the_key_of_its_coff_comdat(project):
    source = "inline int f() { return 1; } inline int g() { return 2; } int main() { return f() + g(); }"
    module = Program(project, source, "--target=x86_64-windows-gnu", suffix="cpp").module
    module.rename({"_Z1fv": "_Z1gv", "_Z1gv": "h"})
    assert {name: module.functions[name].comdat for name in module.comdats} == {"_Z1gv": "_Z1gv", "h": "h"}
    module.save(project.path / "b.ll")
    project.run("llc-22 b.ll")


def test_a_wrapper_keeps_what_callers_count_on(project):
    source = """
        #define INLINE static inline __attribute__((always_inline))
        INLINE int known(int x) { return __builtin_constant_p(x); }
        static __attribute__((aligned(256))) void far(void) {}
        INLINE void *helper(void) { return __builtin_return_address(0); }
        void *caller(void) { return helper(); }
        void (*volatile address)(void) = far;
        int main(void) { return !known(3) + (unsigned long)address % 256; }
    """
    program = Program(project, source, f"{RAW} -fzero-call-used-regs=used")
    known, far = program.module.wrap_all(["known", "far"])
    assert (
        "alwaysinline" in known.attributes
        and far.alignment == 256
        and "zero-call-used-regs" in far.attributes
    )
    program.run()
    with pytest.raises(ir.IRError, match="asks for its caller's address"):
        program.module.wrap("caller")


def test_a_function_that_throws_cannot_replace_one_that_does_not(project):
    source = """
        struct Aliased { Aliased(); }; Aliased::Aliased() { throw 1; }
        extern "C" { int puts(const char *); int safe() noexcept; void fail() { Aliased(); }
        int risky() { fail(); return 0; } int talks() { return puts(""); }
        int catches() { try { fail(); } catch (...) {} return 0; } }
        int main() { try { return safe(); } catch (int) { return 0; } }
    """
    module = Program(project, source, suffix="cpp").module
    with pytest.raises(ir.IRError, match="@risky throws"):
        module.replace_uses("safe", "risky")
    module.replace_uses("safe", "talks")
    module.replace_uses("safe", "catches")


def test_a_replacement_passes_the_check_of_an_indirect_call(project):
    source = """
        static int old(int *p) { return 1; } int chars(char *p) { return 2; }
        int (*volatile call)(int *) = old; int main(void) { return call(0) - 1; }
    """
    program = Program(project, source, "-fsanitize=kcfi")
    module = program.module
    with pytest.raises(ir.IRError, match="KCFI"):
        module.replace_uses("old", "chars")
    module.replace_uses("old", forwarder(module, module.functions["old"]))
    program.run()


def test_a_call_through_a_const_alias_is_not_deleted(project):
    source = """
        int calls; __attribute__((noinline)) int real(int x) { return x; }
        int quick(int) __attribute__((const, alias("real")));
        int main(void) { quick(1); return calls - 1; }
    """
    program = Program(project, source, RAW)
    ir.Builder(program.module.functions["real"]).store(1, program.module.variables["calls"])
    program.run()


def test_an_access_to_a_packed_member_is_not_taken_to_be_aligned(project):
    source = """
        typedef float V __attribute__((vector_size(16)));
        struct __attribute__((packed)) S { char c; V v; } s; V copy;
        __attribute__((noinline)) void set(struct S *p) { p->v = (V){1, 2, 3, 4}; }
        int main(void) { set(&s); return copy[3] - 4; }
    """
    for options in (RAW, "-O1"):
        program = Program(project, source, options)
        function = program.module.functions["set"]
        store = [each for each in function.body.instructions() if each.opcode == "store"][-1]
        builder = ir.Builder(function).after(store)
        for _ in range(2):  # The second load is no longer beside the store.
            load = builder.load("<4 x float>", store.operands[1])
            builder.store(load, program.module.variables["copy"])
            assert str(load).endswith("align 1")
        program.run("-O0")


@pytest.mark.parametrize("type_", ["half", "bfloat", "x86_fp80", "fp128", "ppc_fp128"])
def test_a_number_of_each_floating_type_is_what_llvm_rounds_it_to(parse, through_llvm, type_):
    numbers = [
        0,
        -0.0,
        1,
        -2.5,
        0.1,
        65519.0,
        65520.0,
        6e-8,
        1e-40,
        5e-324,
        1e300,
        float("inf"),
        float("nan"),
    ]
    module, operator = parse(""), "fptrunc" if type_ in ("half", "bfloat") else "fpext"
    for index, number in enumerate(numbers):
        module.add_variable(f"v{index}", type_, number)
        builder = ir.Builder(module.define(f"f{index}", type_))
        builder.ret(builder.insert(f"{operator} double %x to {type_}", x=float(number)))
    folded = through_llvm(module, passes="instsimplify")
    for index in range(len(numbers)):
        assert (
            f"ret {type_} {folded.variables[f'v{index}'].initializer}" in folded.functions[f"f{index}"].text()
        )


@pytest.mark.parametrize("attribute", ["interrupt", "no_caller_saved_registers"])
def test_an_attribute_that_is_a_convention_is_taken_or_refused(project, attribute):
    source = f"__attribute__(({attribute})) void old(void) {{}} void plain(void) {{}} void *address = old;"
    target = "riscv32-none-elf" if attribute == "interrupt" else "x86_64-linux-gnu -mgeneral-regs-only"
    module = Program(project, source, f"--target={target}").module
    with pytest.raises(ir.IRError, match=f"differ in `{attribute}`"):
        module.replace_uses("old", "plain")
    module.replace_uses("old", new := module.define("new", "void"))
    assert attribute in new.attributes and attribute in module.define_like("old", "like").attributes


def test_only_a_declaration_that_says_so_never_returns(parse):
    module = parse("declare void @exit() noreturn  declare void @stub()  @address = global ptr @exit")
    with pytest.raises(ir.IRError, match="not declared `noreturn`"):
        module.replace_uses("exit", "stub")
    module.functions["stub"].attributes["noreturn"] = True
    module.replace_uses("exit", "stub")
    assert module.variables["address"].initializer == "@stub"


def test_a_number_among_variable_arguments_is_the_targets_int(parse):
    module = parse('target triple = "avr"')
    call = ir.Builder(module.define("f", "void")).call(module.declare("log", "void", ["..."]), 7, 70000)
    assert [each.type for each in call.arguments] == ["i16", "i32"]


def test_a_result_that_new_code_stores_may_be_aliased(project):
    source = """
        void *calloc(unsigned long, unsigned long); int *last, seen;
        __attribute__((malloc, noinline)) void *make(void) { return calloc(1, 4); }
        __attribute__((noinline)) void look(void) { seen = *last; }
        int main(void) { int *p = make(); *p = 42; look(); *p = 1; return seen; }
    """
    program = Program(project, source, RAW)
    make = program.module.functions["make"]
    ir.Builder(make).exits()[0].store(make.body.calls()[0], program.module.variables["last"])
    program.run(status=42)


def test_a_virtual_call_of_a_pure_function_reaches_its_wrapper(project):
    source = """
        int calls; struct B { __attribute__((pure)) virtual int size() const { return 1; } };
        B b, *volatile p = &b;
        int main() { B *q = p; calls = 0; q->size(); return calls; }
    """
    program = Program(project, source, f"-w {RAW}", suffix="cpp")
    ir.Builder(program.module.wrap("_ZNK1B4sizeEv")).store(7, program.module.variables["calls"])
    program.run(status=7)


def test_a_clone_is_no_entry_of_the_secure_world(project):
    source = "__attribute__((cmse_nonsecure_entry)) void f(void) {}"
    module = Program(project, source, "--target=thumbv8m.main-none-eabi -mcmse").module
    assert "cmse_nonsecure_entry" not in module.clone("f", "copy").attributes


def test_a_wrapped_call_still_heeds_the_rounding_mode(project):
    source = """
        #include <fenv.h>
        int printf(const char *, ...); double sqrt(double);
        int main(void) { fesetround(FE_UPWARD); printf("%a", sqrt(3.0)); }
    """
    program = Program(project, source, f"-ffp-model=strict {RAW}")
    before = program.run("-O2 -Wl,--no-as-needed -lm")
    program.module.wrap("sqrt")
    assert program.run("-O2 -Wl,--no-as-needed -lm") == before


@pytest.mark.parametrize(
    ("source", "options", "name", "reason"),
    [
        ('__attribute__((naked)) void f(void) { asm("ret"); }', "", "f", "naked"),
        ("int _setjmp(void *); int f(void *p) { return _setjmp(p); }", "-ffreestanding", "_setjmp", "twice"),
        ("int f(_Complex double a) { return a / a; }", "--target=i686-linux", "__divdc3", "another way"),
    ],
)
def test_a_call_that_needs_its_callers_frame_is_not_wrapped(project, source, options, name, reason):
    with pytest.raises(ir.IRError, match=reason):
        Program(project, source, options, 14).module.wrap(name)


def test_a_method_of_unknown_type_keeps_its_slot(project):
    source = "struct S; struct A { virtual S f(int); }; struct B : A { virtual void g(); }; void B::g() {}"
    module = Program(project, source, suffix="cpp").module
    module.wrap("_ZN1A1fEi")
    assert "_ZN1A1fEi" in module.variables["_ZTV1B"].references()


def test_a_variable_is_not_replaced_by_one_that_cannot_hold_its_stores(parse):
    module = parse("@a = global i64 0  @fixed = constant i64 0  @small = global i32 0")
    for name, reason in (("fixed", "is constant"), ("small", "is smaller")):
        with pytest.raises(ir.IRError, match=reason):
            module.replace("a", name)


def test_a_function_whose_prologue_counts_from_itself_is_not_cloned(project):
    module = Program(project, "int f(int x) { return x; }", "-fsanitize=function", 14, "cpp").module
    with pytest.raises(ir.IRError, match="its own address"):
        module.clone("_Z1fi", "copy")


@pytest.mark.parametrize("version", [14, 22])
def test_a_coroutine_passes_one_exit(project, version):
    source = """
        #include <coroutine>
        struct Task { struct promise_type {
            Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
            std::suspend_always initial_suspend() { return {}; }
            std::suspend_always final_suspend() noexcept { return {}; }
            void return_void() {} void unhandled_exception() { throw; }
        }; std::coroutine_handle<> handle; };
        int exits; Task work() { throw 1; co_return; }
        int main() { try { work().handle.resume(); } catch (int) {} return exits; }
    """
    program = Program(project, source, f"-std=c++20 {RAW}", version, "cpp")
    exits = program.module.variables["exits"]
    for each in ir.Builder(program.module.functions["_Z4workv"]).exits():
        each.store(each.binary("add", each.load("i32", exits), 1), exits)
    program.run(status=1)


def test_variadic_arguments_are_widened_or_refused(project):
    source = "void f(float x, _Bool b, char c) {} int main(void) { f(1.5f, 1, 2); }"
    project.write({"a.c": source}).run("clang-22 -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    printf, builder = module.declare("printf", "i32", ["ptr", "..."]), ir.Builder(module.functions["f"])
    number, flag, letter = module.functions["f"].body.parameters
    with pytest.raises(ir.IRError, match="cannot be an i8"):
        builder.call(printf, b"%f %d", number, letter)
    builder.call(printf, b"%f %d", number, flag)
    module.save(project.path / "b.ll")
    project.run("clang-22 b.ll -o app")
    assert project.run("./app").stdout == "1.500000 1"


def test_a_function_that_may_not_be_called_is_not_wrapped():
    module = ir.parse('declare void @bad() "dontcall-error"="no"')
    with pytest.raises(ir.IRError, match="`error` attribute"):
        module.wrap("bad")


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
def test_the_wrapper_of_what_nothing_calls_needs_no_definition(project, clang):
    project.write({"a.c": "int main(void) { return 3; }"}).run(f"{clang} -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    module.wrap(module.declare("nowhere", "void", []))
    module.save(project.path / "b.ll")
    project.run(f"{clang} b.ll -o app")
    project.run("./app", status=3)


def test_a_store_to_a_constant_is_refused():
    module = ir.parse("@limit = constant i32 1\ndefine void @f() {\n  ret void\n}")
    with pytest.raises(ir.IRError, match="is constant"):
        ir.Builder(module.functions["f"]).store(2, module.variables["limit"])


def test_a_personality_routine_keeps_its_name(project):
    project.write({"a.cpp": "void g(); int f() { try { g(); } catch (int e) { return e; } return 0; }"})
    project.run("clang++-22 --target=x86_64-pc-windows-msvc -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    module.wrap("__CxxFrameHandler3", addresses=True)
    module.save(project.path / "b.ll")
    assert "tryMap" in project.run("llc-22 b.ll -o -").stdout


def test_the_data_before_a_wrapped_function_still_counts_from_it(project):
    project.write({"a.cpp": "static int s(int x) { return x + 1; } int (*volatile p)(int) = s;"})
    project.run("clang++-14 -fsanitize=function -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    wrapper = module.wrap("_ZL1si")
    module.save(project.path / "b.ll")
    assert wrapper.ref not in module.functions["_ZL1si"].text()
    project.run("clang++-14 -ffunction-sections -c b.ll")


def test_a_function_that_reads_variable_arguments_keeps_its_convention(project):
    source = "static int f(int n, ...) { __builtin_va_list a; __builtin_va_start(a, n); return 0; }"
    project.write({"a.c": source + "int main(void) { return f(1, 2); }"}).run("clang-22 -S -emit-llvm a.c")
    with pytest.raises(ir.IRError, match="variadic"):
        ir.load(project.path / "a.ll").functions["f"].calling_convention = "win64cc"


def test_a_variable_in_place_of_a_constant_is_read_again(project):
    reader = "extern const int limit; int knob = 2; __attribute__((noinline)) int get(void) { return limit; }"
    main = "extern int knob; int get(void); int main(void) { int x = get(); knob = 5; return x + get(); }"
    project.write({"a.c": reader, "b.c": main}).run("clang-22 -O2 -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    module.replace_uses("limit", "knob")
    module.save(project.path / "k.ll")
    project.run("clang-22 -O2 -flto -fuse-ld=lld k.ll b.c -o app")
    project.run("./app", status=7)


def test_values_that_llvm_cannot_read_are_refused():
    module = ir.parse("@one = global i32 1\n@zero = global i32 0")
    module.variables["zero"].linkage = "common"
    with pytest.raises(ir.IRError, match="cannot be common"):
        module.variables["one"].linkage = "common"
    with pytest.raises(ir.IRError, match="needs an integer"):
        module.flags.set("Code Model", "large")


def test_the_wrapper_of_a_callback_in_c_needs_no_unwinder(project):
    project.write({"a.c": "int work(int); int (*volatile hook)(int) = work; int f(void) { return hook(1); }"})
    project.run("clang-22 --target=thumbv7m-none-eabi -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    assert len(ir.Builder(module.wrap("work", addresses=True)).exits()) == 1
    module.save(project.path / "b.ll")
    project.run("clang-22 --target=thumbv7m-none-eabi -c b.ll")
    assert project.run("llvm-nm-22 -uj b.o").stdout.split() == ["work"]


def test_a_new_loop_that_halts_is_not_optimised_away(project):
    project.write(
        {"a.cpp": "int f(int x) { return x + 1; } int main(int count, char **) { return f(count); }"}
    )
    project.run("clang++-22 -O2 -Xclang -disable-llvm-passes -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    builder = ir.Builder(function := module.functions["_Z1fi"])
    rest, halt = builder.split("rest"), builder.add_block("halt")
    builder.branch_if(builder.binary("icmp eq", function.body.parameters[0], 1), halt, rest)
    builder.at_end(halt).branch(halt)
    module.save(project.path / "b.ll")
    project.run("clang++-22 -O2 b.ll -o app")
    project.run("./app one", status=3)
    project.run("timeout 0.3 ./app", status=124)


@pytest.mark.parametrize("target", ["thumbv7m-none-eabi", "aarch64-linux-gnu", "riscv32", "x86_64-linux-gnu"])
def test_a_convention_is_refused_or_compiles(project, target):
    project.write({"a.c": "static int f(int x) { return x; } int g(int x) { return f(x); }"})
    project.run(f"clang-22 --target={target} -S -emit-llvm a.c")
    for convention in ("fastcc", "coldcc", "x86_intrcc", "x86_stdcallcc", "arm_aapcscc", "win64cc"):
        module = ir.load(project.path / "a.ll")
        try:
            module.functions["f"].calling_convention = convention
        except ir.IRError:
            assert convention != "fastcc"
        module.save(project.path / "b.ll")
        project.run("llc-22 b.ll")


def assembly_with_wrapped(project, compile_, source, function):
    project.run(f"{compile_} -O2 -S -Xclang -disable-llvm-passes -emit-llvm {source} -o a.ll")
    module = ir.load(project.path / "a.ll")
    module.wrap(function)
    module.save(project.path / "b.ll")
    return project.run(f"{compile_} -O2 -S b.ll -o -").stdout


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
def test_a_call_with_no_prototype_keeps_its_arguments_in_registers(project, clang):
    compile_ = f"{clang} -w --target=arm64-apple-macosx"
    project.write({"a.c": "int old(); int f(void) { return old(41, 42); }"})
    assert "mov\tw1, #42" in assembly_with_wrapped(project, compile_, "a.c", "old")


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
def test_a_variadic_wrapper_keeps_the_claim_of_its_result(project, clang):
    compile_ = f"{clang} --target=x86_64-apple-macosx12 -fobjc-arc"
    project.write({"a.m": "id make(int, ...); void use(id); void f(void) { use(make(1, 2)); }"})
    assert "_objc_retain" in assembly_with_wrapped(project, compile_, "a.m", "make")


@pytest.mark.parametrize("release", [14, 22])
@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "arm64-apple-macos", "i686-linux-gnu"])
def test_a_variadic_wrapper_is_refused_or_compiles(project, release, target):
    functions = {
        "plain": ("", ["int"]),
        "foreign": ("__attribute__((ms_abi))", ["int"]),
        "saving": ("__attribute__((preserve_most))", ["int"]),
        "stacked": ("", ["int"] * 8 + ["char", "short"]),
        "pairs": ("", ["Pair"] * 4 + ["char", "short"]),
    }
    lines = ["typedef struct { long a, b; } Pair;"]
    for name, (attribute, types) in functions.items():
        arguments = ", ".join(f"*({each} *)p" for each in types)
        lines.append(f"{attribute} int {name}({', '.join(types)}, ...);")
        lines.append(f"int call_{name}(void *p) {{ return {name}({arguments}, 2); }}")
    project.write({"a.c": "\n".join(lines)})
    project.run(f"clang-{release} -w --target={target} -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    module.wrap("plain")
    for name in list(functions)[1:]:
        with contextlib.suppress(ir.IRError):
            module.wrap(name)
    project.run(f"llc-{release} -O0 -o /dev/null", stdin=module.text())


def test_edits_that_llvm_14_would_reject_are_refused(project):
    project.write(
        {
            "a.c": """
                int f(int x) { asm goto("test %0, %0; jz %l1" :: "r"(x) :: zero); return 5; zero: return 6; }
                int other(int) __attribute__((alias("f")));
            """
        }
    )
    project.run("clang-14 -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    function = module.functions["f"]
    entry = function.body.blocks[0]
    with pytest.raises(ir.IRError, match="cannot be split"):
        function.body.split_edge(entry, entry.successors[1])
    with pytest.raises(ir.IRError, match="needs LLVM 19"):
        function.attributes["frame-pointer"] = "reserved"
    with pytest.raises(ir.IRError, match="points to it"):
        function.linkage = "available_externally"
    function.body.split_edge(entry, entry.successors[0])
    project.run("opt-14 -passes=verify -disable-output", stdin=module.text())


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
@pytest.mark.parametrize("edit", ["builder", "wrapper", "replace", "redirect"])
def test_a_caller_keeps_its_frame_once_a_callee_keeps_a_pointer(project, clang, edit):
    project.write(
        {
            "a.c": """
                void report(void); extern int *last; int calls;
                __attribute__((noinline)) void init(int *p) { *p = 1234; calls++; }
                void take(int *p) { *p = 1234; last = p; }
                __attribute__((noinline)) void run(void) { int x; init(&x); report(); }
                int main(void) { run(); return 0; }
            """,
            "report.c": """
                int printf(const char *, ...), *last;
                void report(void) { volatile long pad[8] = {0}; printf("%d", *last); }
            """,
        }
    )
    project.run(f"{clang} -O2 -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    if edit == "replace":
        module.replace_uses("init", "take")
    elif edit == "redirect":
        [site] = (each for each in module.functions["run"].call_sites if each.call.callee_name == "init")
        site.redirect(module.functions["take"])
    else:
        function = module.wrap("init") if edit == "wrapper" else module.functions["init"]
        ir.Builder(function).store(function.body.parameters[0], module.variables["last"])
    module.save(project.path / "b.ll")
    project.run(f"{clang} -c report.c")
    project.run(f"{clang} -O2 b.ll report.o -o program")
    assert project.run("./program").stdout == "1234"


@pytest.mark.parametrize(
    "target",
    [
        "riscv64-linux-gnu",
        "mips64el-linux-gnuabi64",
        "riscv32",
        "x86_64-linux-gnu",
        "x86_64-windows-msvc",
        "i686-linux-gnu -mregparm=2",
        "i686-linux-gnu -mregparm=3",
        "aarch64-linux-gnu",
        "arm64-apple-macos",
        "arm-none-eabi -mcpu=cortex-m4 -mfloat-abi=hard",
        "wasm32",
    ],
)
def test_a_declared_function_is_called_as_c_would_call_it(project, target):
    project.write({"a.c": "unsigned theirs(float a, _Bool b, long long c, int d, void *e) { return d; }"})
    module = ir.parse(project.run(f"clang-22 --target={target} -S -emit-llvm a.c -o -").stdout)
    theirs = module.functions["theirs"]
    types = [each.type for each in theirs.parameters]

    def passing(function):
        # MIPS also marks 64-bit values, which need no extension.
        values = [function.return_attributes, *(each.attributes for each in function.parameters)]
        kept = {"zeroext", "inreg", "signext"}
        return function.calling_convention, [
            kept.intersection(each) - ({"signext"} if type_ in ("i64", "ptr") else set())
            for type_, each in zip(["i32", *types], values, strict=True)
        ]

    assert passing(module.declare("a", "i32", types)) == passing(theirs)
    assert passing(module.define("b", "i32", types)) == passing(theirs)


def test_a_number_is_a_variadic_float_on_avr():
    module = ir.parse('target triple = "avr"\ndeclare void @print(...)')
    call = ir.Builder(module.define("f", "void")).call(module.functions["print"], 1.5)
    assert call.arguments[0].type == "float"


@pytest.mark.parametrize("clang", ["clang++-14", "clang++-22"])
def test_a_wrapped_constructor_counts_only_its_own_modules_calls(project, clang):
    header = 'struct A { A(); }; void make(); extern "C" int count;'
    project.write(
        {
            "a.cpp": f"{header} int count; A::A() {{}} void make() {{ A one; }}",
            "b.cpp": f"{header} int main() {{ A two, three; make(); return count; }}",
        }
    )
    project.run(f"{clang} -S -emit-llvm a.cpp")
    module = ir.load(project.path / "a.ll")
    builder, count = ir.Builder(module.wrap("_ZN1AC2Ev")), module.variables["count"]
    builder.store(builder.binary("add", builder.load("i32", count), 1), count)
    module.save(project.path / "a.ll")
    project.run(f"{clang} a.ll b.cpp -o program")
    project.run("./program", status=1)


def test_a_static_function_that_loses_its_body_is_called_as_c_defines_it(project):
    source = """
        __attribute__((noinline)) static int mix(int a) { return a * a; }
        int f(int a) { return mix(a) + 1; }
    """
    module = ir.parse(project.run("clang-22 -m32 -O2 -S -emit-llvm -xc - -o -", stdin=source).stdout)
    assert module.functions["mix"].calling_convention == "fastcc"
    module.functions["mix"].drop_body()
    assert "fastcc" not in module.text()


def test_wrap_all_can_skip_what_it_cannot_wrap():
    module, refusals = ir.parse("declare i32 @setjmp(ptr)\ndeclare void @work()"), []
    wrappers = module.wrap_all(["setjmp", "work"], skip=refusals.append)
    assert ([each.name for each in wrappers], len(refusals)) == (["work.wrapper"], 1)


@pytest.mark.parametrize("release", [14, 22])
@pytest.mark.parametrize(
    "convention", ["coldcc", "cxx_fast_tlscc", "preserve_mostcc", "preserve_allcc", "fastcc"]
)
def test_a_convention_is_refused_or_keeps_the_result(project, release, convention):
    source = """
        typedef struct { long a, b; } Pair;
        __attribute__((noinline)) static double real(double x) { return x * 3; }
        __attribute__((noinline)) static Pair pair(long x) { return (Pair){x, x + 1}; }
        __attribute__((noinline)) static long word(long x) { return x * 7; }
        int main(int n, char **v) { Pair p = pair(n + 4); return real(n + 1) + p.a + p.b + word(n); }
    """
    project.write({"a.c": source}).run(f"clang-{release} -O2 -Xclang -disable-llvm-passes -S -emit-llvm a.c")
    module = ir.load(project.path / "a.ll")
    for name in ("real", "pair", "word"):
        with contextlib.suppress(ir.IRError):
            module.functions[name].calling_convention = convention
    module.save(project.path / "b.ll")
    project.run(f"clang-{release} -O2 b.ll -o program")
    project.run("./program", status=24)


def test_the_exits_can_use_what_the_entry_computed(project):
    source = "void step(); void work() { step(); }"
    module = ir.parse(project.run("clang++-22 -S -emit-llvm -xc++ - -o -", stdin=source).stdout)
    builder = ir.Builder(module.functions["_Z4workv"])
    start = builder.call(module.declare("clock", "i64"))
    exits = builder.exits()
    for each in exits:
        each.call(module.declare("done", "void", ["i64"]), start)
    module.verify()
    assert len(exits) == 2


def test_an_address_that_assembly_holds_does_not_change():
    module = ir.parse('module asm ".quad f"\n@own = global ptr @f\ndefine internal void @f() { ret void }')
    module.wrap("f")
    assert module.variables["own"].initializer == "@f"
