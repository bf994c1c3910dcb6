import pytest

from keepmark import ir

OPAQUE, USE = "call void @opaque()", "call void @use(ptr %x)"
HAZARD = f"{OPAQUE} | {USE}"
OTHER = "call void @other(ptr %x)"
SAME = "call ptr @same(ptr %x)"
QUIET = "store i8 0, ptr %x"
KEPT, BOTH_KEPT = "retain release", "retain retain release release"
PAD = "%e = landingpad { ptr, i32 } cleanup"


def pair(inside, release="$release~(%x)", value="%x"):
    return f"$retain({value}) | {inside} | {release} | ret void"


def nested(inside, before=QUIET, after=QUIET):
    return f"$retain(%x) | {before} | " + pair(f"{inside} | $release~(%x) | {after}")


PAIRS = {
    "no release in between": (pair("store i8 0, ptr %x", "$release(%x)"), ""),
    "a release after the last use": (pair(f"{USE} | {OPAQUE}"), KEPT),
    "a use after a release": (pair(HAZARD), KEPT),
    "no use at all": (pair(OPAQUE), KEPT),
    "a pool's end": (
        "%p = $autoreleasePoolPush() | call void @opaque() | " + pair("$autoreleasePoolPop(%p)"),
        "autoreleasePoolPush retain autoreleasePoolPop release",
    ),
    "a second retain on one path": (
        pair(f"br i1 %c, label %t, label %j | t: | $retain(%x) | br label %j | j: | {OPAQUE}"),
        "retain t:retain j:release",
    ),
    "a precise lifetime": (pair(OPAQUE, "$release(%x)"), KEPT),
    "clang.arc.use": (pair(f"{OPAQUE} | $clang.arc.use(%x)"), "retain clang.arc.use release"),
    "another object's dealloc": (pair(f"$release(%y) | {USE}"), "retain release release"),
    "a lock": (pair("fence acquire | load i8, ptr %x"), KEPT),
    "through a cast and a result": (
        "%r = $retain(%x) | %z = getelementptr i8, ptr %r, i64 0 | $release(%z) | ret void",
        "",
    ),
    "nested": (nested(USE), KEPT),
    "nested, with one call throughout": (nested(f"{USE} | {USE}", USE, USE), KEPT),
    "nested, but one callee may consume and another hand back": (nested(USE, after=OTHER), BOTH_KEPT),
    "nested, but a callee may have the pointer already": (nested(HAZARD), BOTH_KEPT),
    "nested, but the same function is called in another way": (
        nested("call void %y(ptr %x, i1 true) | call void %y(ptr %x, i1 false)"),
        BOTH_KEPT,
    ),
    "nested, and nothing can hand one back": (
        nested("$release~(%y)", f"{USE} | {OTHER}"),
        "retain release release",
    ),
    "nested, but another name may hand one back": (
        nested("$autoreleasePoolPop(%y)", after="$retain(%y)"),
        "retain retain autoreleasePoolPop release retain release",
    ),
    "nested, but stored": (nested(USE, before="store ptr %x, ptr @g"), BOTH_KEPT),
    "nested, but stored under another name": (nested(USE, before="store ptr %y, ptr @g"), BOTH_KEPT),
    "nested, but given out before its retain": ("store ptr %x, ptr @g | " + nested(USE), BOTH_KEPT),
    "nested, but given out as an integer": (
        nested(USE, before="%n = ptrtoint ptr %x to i64 | store i64 %n, ptr @g"),
        BOTH_KEPT,
    ),
    "nested, but a dealloc may take one": (
        nested(USE, before="$release~(%y)"),
        "retain release retain release release",
    ),
    "nested, but a callee returns it": (nested(SAME), BOTH_KEPT),
    "nested, with a callee that only reads": (nested(f"{USE} | call i32 @peek(ptr %x)"), KEPT),
    "nested, and a call after the last release": (
        nested(USE).replace("ret void", f"{OTHER} | ret void"),
        KEPT,
    ),
    "nested in a loop that never ends": (
        f"$retain(%x) | br label %l | l: | $retain(%x) | {USE} | $release~(%x) | br label %l",
        "retain l:retain l:release",
    ),
    "a local that is returned": (
        "%v = call ptr @make() | call void @use(ptr %v) | $retain(%v) | $release~(%y) | $release~(%v) | "
        "$autoreleaseReturnValue(%v) | ret void",
        "release autoreleaseReturnValue",
    ),
    "nested in a claimed result": (
        "%v = call ptr @make() CLAIM | $retain(%v) | call void @use(ptr %v) | "
        "$release~(%v) | $release~(%v) | ret void",
        "release",
    ),
    "retained twice, but one is consumed": (
        "$retain(%x) | " + pair(f"{USE} | {HAZARD}"),
        "retain retain release",
    ),
    "released twice, but one comes later": (
        pair(f"{HAZARD} | $release~(%x)"),
        "retain release release",
    ),
    "a precise lifetime that an imprecise release ends": (
        f"$retain(%x) | {OPAQUE} | $retain(%x) | $release(%x) | $release~(%x) | ret void",
        KEPT,
    ),
    "retained again at once": (pair(f"{HAZARD} | $release~(%x) | $retain(%x) | {HAZARD}"), KEPT),
    "retained again after another release": (
        pair(f"{HAZARD} | $release~(%x) | $release~(%y) | $retain(%x) | {HAZARD}"),
        "retain release release",
    ),
    "retained again after a call that may throw": (
        pair(f"{HAZARD} | $release~(%x) | {OPAQUE} | $retain(%x) | {HAZARD}"),
        "retain release retain release",
    ),
    "across a loop": (pair("br label %l | l: | store i8 0, ptr %x | br i1 %c, label %l, label %e | e:"), ""),
    "a use round a loop": (
        pair(f"br label %l | l: | {USE} | br i1 %c, label %l, label %e | e:"),
        "retain e:release",
    ),
    "a release in a loop": (
        "$retain(%x) | br label %l | l: | $release(%x) | br i1 %c, label %l, label %e | e: | ret void",
        "retain l:release",
    ),
    "exception edges": (
        "$retain(%x) | invoke void @use(ptr %x) to label %n unwind label %u | n: | $release~(%x) | "
        f"ret void | u: | {PAD} | $release~(%x) | ret void",
        "retain n:release u:release",
    ),
    "nested, over exception edges": (
        "$retain(%x) | $retain(%x) | invoke void @use(ptr %x) to label %n unwind label %u | "
        "n: | $release~(%x) | $release~(%x) | ret void | "
        f"u: | {PAD} | $release~(%x) | $release~(%x) | ret void",
        "retain n:release u:release",
    ),
    "an exception edge without a release": (
        "$retain(%x) | invoke void @use(ptr %x) to label %n unwind label %u | n: | $release~(%x) | "
        f"ret void | u: | {PAD} | ret void",
        "retain n:release",
    ),
    "a release shared through a phi": (
        "br i1 %c, label %a, label %b | a: | $retain(%x) | br label %j | b: | $retain(%y) | br label %j | "
        "j: | %p = phi ptr [ %x, %a ], [ %y, %b ] | load i8, ptr %p | $release~(%p) | ret void",
        "",
    ),
    "a phi that only goes round": (
        "br label %h | h: | $retain(%x) | br label %l | l: | %p = phi ptr [ %x, %h ], [ %p, %l ] | "
        "br i1 %c, label %l, label %e | e: | $release(%p) | ret void",
        "",
    ),
    "neither name at a phi works": (
        "$retain(%x) | br i1 %c, label %a, label %b | a: | br label %j | b: | br label %j | "
        f"j: | %p = phi ptr [ %x, %a ], [ %y, %b ] | {HAZARD} | $release~(%p) | $release~(%x) | ret void",
        "retain j:release j:release",
    ),
    "a swap in a loop": (
        "br label %h | h: | $retain(%x) | $retain(%y) | br label %l | "
        "l: | %a = phi ptr [ %x, %h ], [ %b, %l ] | "
        "%b = phi ptr [ %y, %h ], [ %a, %l ] | call void @use(ptr %a) | br i1 %c, label %l, label %e | "
        "e: | $release~(%a) | $release~(%b) | ret void",
        "h:retain h:retain e:release e:release",
    ),
    "a path where it is null": (
        "$retain(%x) | %n = icmp eq ptr %x, null | br i1 %n, label %e, label %r | r: | $release(%x) | "
        "br label %e | e: | ret void",
        "",
    ),
    "sunk into the branch that needs it": (
        pair(f"br i1 %c, label %t, label %j | t: | {HAZARD} | br label %j | j:"),
        "t:retain t:release",
    ),
    "never sunk into a loop": (
        pair(f"br label %l | l: | br i1 %c, label %t, label %e | t: | {HAZARD} | br label %l | e:"),
        "retain e:release",
    ),
    "a release is not hoisted over a call": (
        pair(f"br i1 %c, label %t, label %j | t: | {HAZARD} | br label %j | j: | {OPAQUE}"),
        "retain j:release",
    ),
    "the release of a phi with null": (
        "br label %h | h: | br i1 %c, label %t, label %j | t: | %v = call ptr @make() | br label %j | "
        "j: | %p = phi ptr [ %v, %t ], [ null, %h ] | $release~(%p) | ret void",
        "t:release",
    ),
    "a block is copied": ("%b = $retainBlock(%x) | $release~(%b) | ret void", "retainBlock release"),
    "a claim stays": (
        "%v = call ptr @make() | $retainAutoreleasedReturnValue(%v) | $release~(%v) | ret void",
        "retainAutoreleasedReturnValue release",
    ),
    "null": ("$retain(null) | $autorelease(undef) | %b = $retainBlock(null) | $release(%b) | ret void", ""),
    "a global that is not inert": ("$retain(@g) | ret void", "retain"),
    "an inlined return": ("$autoreleaseReturnValue(%x) | $retainAutoreleasedReturnValue(%x) | ret void", ""),
    "an inlined return, unclaimed": (
        "$autoreleaseReturnValue(%x) | $unsafeClaimAutoreleasedReturnValue(%x) | ret void",
        "release",
    ),
    "an inlined bundle": (
        "%r = $autoreleaseReturnValue(%x) | $retain(%x) | $clang.arc.noop.use(%r) | ret void",
        "clang.arc.noop.use",
    ),
    "an inlined bundle in an arm of ?:": (
        "br i1 %c, label %a, label %b | a: | %r = $autoreleaseReturnValue(%x) | $retain(%x) | br label %j | "
        "b: | br label %j | j: | %v = phi ptr [%r, %a], [%y, %b] | $clang.arc.noop.use(%v) | ret void",
        "j:clang.arc.noop.use",
    ),
    "an inlined bundle that did not retain": (
        "%r = $autoreleaseReturnValue(%x) | $clang.arc.noop.use(%r) | ret void",
        "release clang.arc.noop.use",
    ),
    "an inlined bundle, after a call": (
        f"%r = $autoreleaseReturnValue(%x) | {OPAQUE} | $clang.arc.noop.use(%r) | ret void",
        "autoreleaseReturnValue clang.arc.noop.use",
    ),
    "a retain that is no claim": (
        "$autoreleaseReturnValue(%x) | $retain(%x) | ret void",
        "autoreleaseReturnValue retain",
    ),
    "a call spoils the handshake": (
        f"$autoreleaseReturnValue(%x) | {OPAQUE} | $retainAutoreleasedReturnValue(%x) | ret void",
        "autoreleaseReturnValue retainAutoreleasedReturnValue",
    ),
}

TWICE = (
    "%a = $loadWeakRetained(@g) | {} | %b = $loadWeakRetained(@g) | $release~(%b) | $release~(%a) | ret void"
)
WEAK = {
    "loaded twice": (TWICE.format("store i8 0, ptr %x"), "loadWeakRetained release"),
    "a call in between": (TWICE.format(OPAQUE), "loadWeakRetained loadWeakRetained release release"),
    "a store that may alias": (
        TWICE.format("$storeWeak(%y, %x)"),
        "loadWeakRetained storeWeak loadWeakRetained release release",
    ),
    "a store to another": (TWICE.format("$storeWeak(@h, %x)"), "loadWeakRetained storeWeak release"),
    "an unused load still fills the pool": ("$loadWeak(@g) | ret void", "loadWeak"),
    "loaded into the pool twice": ("$loadWeak(@g) | $loadWeak(@g) | ret void", "loadWeak"),
    "loaded into the pool after a store": (
        "$storeWeak(@g, %x) | $loadWeak(@g) | ret void",
        "storeWeak retainAutorelease",
    ),
    "never read": ("%w = alloca ptr | $initWeak(%w, %x) | $destroyWeak(%w) | ret void", ""),
    "escapes": (
        "%w = alloca ptr | $initWeak(%w, %x) | call void @use(ptr %w) | $destroyWeak(%w) | ret void",
        "initWeak destroyWeak",
    ),
}

POOL = "%p = $autoreleasePoolPush() | {} | $autoreleasePoolPop(%p) | ret void"
POOLS = {
    "empty": (POOL.format("br i1 %c, label %t, label %j | t: | $retain(%x) | br label %j | j:"), "t:retain"),
    "empty once a pair goes": (POOL.format("$retain(%x) | $release(%x)"), ""),
    "a dealloc may autorelease": (
        POOL.format("$release(%x)"),
        "autoreleasePoolPush release autoreleasePoolPop",
    ),
    "a call may autorelease": (POOL.format(OPAQUE), "autoreleasePoolPush autoreleasePoolPop"),
    "only an inner pool is used": (
        POOL.format(f"%q = $autoreleasePoolPush() | {OPAQUE} | $autoreleasePoolPop(%q)"),
        "autoreleasePoolPush autoreleasePoolPop",
    ),
}
CASES = PAIRS | {f"weak: {k}": v for k, v in WEAK.items()} | {f"pool: {k}": v for k, v in POOLS.items()}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left(arc, case):
    body, left = CASES[case]
    assert arc.left(body) == left
    assert arc.left(body, "arc,arc<verify>") == left


@pytest.mark.parametrize(
    "literal",
    [
        '@k = global i64 0 "objc_arc_inert"',
        '@k = global i64 0, section "__objc_constant_string"',
    ],
)
def test_calls_on_literals_go(arc, literal):
    body = "%s = select i1 %c, ptr @k, ptr null | $retain(%s) | $autorelease(@k) | ret void"
    assert arc.left(body, extra=literal) == ""


@pytest.mark.parametrize(
    ("triple", "left"), [("arm64-apple-macosx", "retain"), ("x86_64-linux-gnu", "loadWeakRetained")]
)
def test_a_weak_load_of_what_may_be_a_stack_block_stays_for_gnustep(arc, triple, left):
    body = "$storeWeak(@g, %x) | %v = $loadWeakRetained(@g) | store ptr %v, ptr @h | ret void"
    module = arc.module(body)
    module.triple = triple
    arc.run(module, "arc<verify>")
    assert arc.calls(module) == f"storeWeak {left}"


def test_a_constant_that_another_file_defines_need_not_own_its_object(arc):
    body = "%v = load ptr, ptr @k | " + pair("call void @use(ptr %v)", "$release(%v)", "%v")
    assert arc.left(body, extra="@k = external constant ptr") == KEPT
    assert arc.left(body, extra="@k = constant ptr @g") == ""


@pytest.mark.parametrize(
    ("name", "is_owned"),
    [
        ("_i_Node__init", True),
        ("_i_Node_Extra_initWithValue_", True),
        ("_c_Node__newNode", True),
        ("\\01-[Node(Extra) _mutableCopyWithZone:]", True),
        ("_i_Node__initials", False),
        ("_i_Node__set_copy_", False),
        ("\\01-[Node newton]", False),
        ("__17_i_Node__init_block_invoke", False),
        ("init", False),
    ],
)
def test_the_return_from_an_owning_method_consumes_a_reference(arc, name, is_owned):
    body = "$retain(%x) | $release~(%y) | $release~(%x) | ret ptr %x"
    module = arc.module("ret void", f'define ptr @"{name}"(ptr %x, ptr %y) {{ | {body} | }}')
    arc.run(module, "arc<verify>")
    assert ("call ptr @llvm.objc.retain" not in module.text()) == is_owned


def test_an_owning_method_that_autoreleases_has_opted_out(arc):
    body = "$retainAutorelease(%x) | $retain(%x) | $release~(%y) | $release~(%x) | ret ptr %x"
    module = arc.module("ret void", f"define ptr @_i_Node__init(ptr %x, ptr %y) {{ | {body} | }}")
    arc.run(module, "arc<verify>")
    assert "call ptr @llvm.objc.retain(" in module.text()


def test_a_local_callee_may_have_lost_the_result_that_it_handed_back(arc):
    callee = "define {} void @k(ptr %x) {{ | call void @use(ptr %x) | ret void | }}"
    assert arc.left(nested("call void @k(ptr %x)"), extra=callee.format("internal")) == BOTH_KEPT
    assert arc.left(nested("call void @k(ptr %x)"), extra=callee.format("")) == KEPT


@pytest.mark.parametrize(
    ("qualifiers", "left"),
    [
        ("internal", ""),
        ("dso_local", ""),
        ("hidden", ""),
        ("", KEPT),
        ("weak dso_local", KEPT),
        ("linkonce_odr hidden", KEPT),
        ("available_externally", KEPT),
    ],
)
def test_summaries_need_a_definition_that_cannot_be_replaced(arc, qualifiers, left):
    callee = f"define {qualifiers} void @k(ptr %x) {{ | {pair('store i8 0, ptr @g')} | }}"
    assert arc.left(pair("call void @k(ptr %x)", "$release(%x)"), extra=callee) == left


def test_a_release_at_the_end_of_a_cycle_of_calls_is_seen(arc):
    extra = """
    define internal void @a() { | call void @b() | ret void | }
    define internal void @b() { | call void @a() | $release(@g) | ret void | }"""
    assert arc.left(pair(f"call void @a() | {USE}"), extra=extra) == KEPT


def test_a_long_chain_of_calls_needs_no_recursion(arc):
    chain = "".join(
        f"define internal void @k{n}() {{ call void @k{n + 1}() ret void }}\n" for n in range(1500)
    )
    body = pair("call void @k0()", "$release(%x)")
    assert arc.left(body, "arc", extra=chain + "declare void @k1500() readnone") == ""


def test_what_an_intrinsic_is_declared_to_touch_is_not_believed(arc):
    module = arc.module(pair(f"$release(%y) | {USE}"))
    module.functions["llvm.objc.release"].attributes.add("nofree nosync memory(argmem: readwrite)")
    arc.run(module, "arc")
    assert arc.calls(module) == "retain release release"


def test_hand_written_runtime_calls_are_opaque(arc):
    extra = "declare ptr @objc_retain(ptr) | declare void @objc_release(ptr)"
    module = arc.module(pair("call ptr @objc_retain(ptr %x) | call void @objc_release(ptr %x)"), extra)
    before = module.text()
    arc.run(module, "arc")
    assert module.text() == before


def test_a_weak_store_is_forwarded_by_its_result_which_is_null_during_dealloc(arc):
    module = arc.module("%s = $storeWeak(@g, %x) | %v = $loadWeakRetained(@g) | ret ptr %v", result="ptr")
    arc.run(module, "arc<verify>")
    assert "%v = call ptr @llvm.objc.retain(ptr %s)" in module.text()


GETTER = "define {} ptr @k() {{ | %v = load ptr, ptr @g | {} | ret ptr %v | }}"
POOLING = "$retain(%v) | $autoreleaseReturnValue(%v)"
FORWARD = "%v = call ptr @k() CLAIM | $clang.arc.noop.use(%v) | $autoreleaseReturnValue(%v) | ret ptr %v"


def test_a_result_that_is_in_the_pool_is_returned_by_a_tail_call(arc):
    options = {"extra": GETTER.format("internal", POOLING), "result": "ptr"}
    module = arc.module(FORWARD, **options)
    arc.run(module, "arc<verify>")
    assert " ".join(module.functions["f"].body.text().split()) == "%v = tail call ptr @k() ret ptr %v"
    assert arc.left("alloca i8 | " + FORWARD, **options) == "clang.arc.noop.use autoreleaseReturnValue"
    assert "autoreleaseReturnValue" in arc.left(FORWARD, header='"disable-tail-calls"="true"', **options)


@pytest.mark.parametrize(
    "callee",
    [
        "declare ptr @k()",
        GETTER.format("weak", POOLING),
        GETTER.format("internal", "add i8 0, 0"),
        GETTER.format("internal", "$retainAutorelease(@h)"),
    ],
    ids=["unknown", "replaceable", "not autoreleased", "another object is"],
)
def test_a_result_that_may_not_be_in_the_pool_is_put_there(arc, callee):
    assert arc.left(FORWARD, extra=callee, result="ptr") == "clang.arc.noop.use autoreleaseReturnValue"


def test_nothing_moves_into_a_funclet(arc):
    body = """$retain(%x) | br i1 %c, label %t, label %j
    t: | invoke void @opaque() to label %j unwind label %u
    u: | %pad = cleanuppad within none [] | call void @use(ptr %x) [ "funclet"(token %pad) ]
    call void @llvm.objc.release(ptr %x) [ "funclet"(token %pad) ] | cleanupret from %pad unwind to caller
    j: | $release(%x) | ret void"""
    header = "personality ptr @__CxxFrameHandler3"
    assert arc.left(body, header=header) == "retain u:release j:release"


def test_a_blockaddress_follows_its_renumbered_block(arc):
    module = arc.module(
        "%1 = $retain(%x) | $release(%x) | br label %2 | 2: | ret void",
        "@b = global ptr blockaddress(@f, %2)",
    )
    arc.run(module, "arc")
    assert "blockaddress(@f, %1)" in module.text()


def many_objects_across_many_blocks(size):
    retains = "".join(f"%v{n} = load ptr, ptr @g | $retain(%v{n}) | " for n in range(size))
    blocks = "".join(f"br label %b{n} | b{n}: | " for n in range(size))
    return (
        "$retain(null) | "
        + retains
        + blocks
        + "".join(f"$release(%v{n}) | " for n in range(size))
        + "ret void"
    )


@pytest.mark.parametrize(
    ("body", "options", "why"),
    [
        (many_objects_across_many_blocks(500), {}, "too many objects"),
        (pair(USE), {"header": "noinline optnone"}, "optnone"),
        (pair("call void @k()"), {"extra": "declare void @k() returns_twice"}, "returns twice"),
        (pair("call void %y() returns_twice"), {}, "returns twice"),
        (
            pair("call i32 @llvm.eh.sjlj.setjmp(ptr %y)"),
            {"extra": "declare i32 @llvm.eh.sjlj.setjmp(ptr)"},
            "returns twice",
        ),
    ],
    ids=["complex", "optnone", "setjmp", "setjmp by pointer", "builtin setjmp"],
)
def test_a_function_that_cannot_be_analysed_is_left_with_a_remark(arc, body, options, why):
    module = arc.module(body, **options)
    before = module.text()
    [remark] = arc.run(module, "arc")
    assert "left as it is" in remark and why in remark
    assert module.text() == before


@pytest.mark.parametrize("passes", ["arc", "arc-contract", "arc-lower"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "call ptr @llvm.objc.storeStrong(ptr %x, ptr %y)",
            "called as void (ptr, ptr), found ptr (ptr, ptr)",
        ),
        ("call void @llvm.objc.release(i1 %c)", "called as void (ptr), found void (i1)"),
        ("call ptr @llvm.objc.retain()", "called as ptr (ptr), found ptr ()"),
        ("call void @llvm.objc.clang.arc.use(ptr %x)", "called as void (...)"),
        ("call void @use(ptr @llvm.objc.retain)", "used as a value"),
    ],
)
def test_a_wrongly_typed_use_is_an_error(arc, passes, call, message):
    with pytest.raises(ir.ParseError, match=r"^a\.ll:\d+:1: expected") as raised:
        ir.run_passes(arc.module(f"{call} | ret void"), ir.parse_passes(passes))
    assert message in str(raised.value)


def test_the_result_is_the_same_without_remarks(arc):
    heard, unheard = (arc.module(pair(QUIET)) for _ in range(2))
    assert ir.run_passes(heard, ir.parse_passes("arc"))
    assert ir.run_passes(unheard, ir.parse_passes("arc"), remarks=False) == []
    assert heard.text() == unheard.text() != arc.module(pair(QUIET)).text()
