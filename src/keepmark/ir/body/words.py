"""The keywords that give an instruction its shape, from LLVM 7 to 22."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


BINARY = _words("add fadd sub fsub mul fmul udiv sdiv fdiv urem srem frem shl lshr ashr and or xor")
CASTS = _words(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast "
    "addrspacecast"
)
TERMINATORS = _words(
    "ret br switch indirectbr invoke callbr resume catchswitch catchret cleanupret unreachable"
)
PADS = _words("landingpad catchpad cleanuppad catchswitch")
CALLS = _words("call invoke callbr")
TAIL_KINDS = _words("tail musttail notail")
RECORDS = _words("#dbg_value #dbg_declare #dbg_declare_value #dbg_assign #dbg_label")
DIRECTIVES = _words("uselistorder uselistorder_bb")
WITHOUT_RESULT = RECORDS | _words(
    "ret br switch indirectbr resume catchret cleanupret unreachable store fence"
)

FAST_MATH = _words("fast nnan ninf nsz arcp contract afn reassoc")
FLAGS = FAST_MATH | _words(
    "nuw nsw nusw exact disjoint nneg samesign inbounds inrange volatile atomic weak inalloca swifterror "
    "eq ne ugt uge ult ule sgt sge slt sle oeq ogt oge olt ole one ord ueq une uno true false"
)
ORDERINGS = _words("syncscope unordered monotonic acquire release acq_rel seq_cst")

LITERALS = _words("null none undef poison true false zeroinitializer")
EXPRESSIONS = (
    BINARY
    | CASTS
    | _words(
        "fneg icmp fcmp getelementptr select extractelement insertelement shufflevector extractvalue "
        "insertvalue blockaddress splat ptrauth"
    )
)
GLOBAL_WRAPPERS = _words("dso_local_equivalent no_cfi")
ASM_FLAGS = _words("sideeffect alignstack inteldialect unwind")
VALUE_WORDS = LITERALS | EXPRESSIONS | GLOBAL_WRAPPERS | {"asm", "c"}

SIMPLE_TYPES = _words(
    "void ptr half bfloat float double x86_fp80 fp128 ppc_fp128 x86_mmx x86_amx label token metadata "
    "i1 i8 i16 i32 i64"
)
INTEGER_TYPE = re.compile(r"i[0-9]+")
NUMBER = re.compile(
    r"[su]0x[0-9a-fA-F]+|f?0x[KLMHR]?[0-9a-fA-F]+|[-+]?[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?"
)
CONVENTION = re.compile(r"cc[0-9]*|\w*cc|\w*_vls_cc|(?:ptx|spir|amdgpu|aarch64)_\w+")
