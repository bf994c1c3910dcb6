"""The keywords that give an instruction its shape, from LLVM 7 to 22."""

from keepmark.ir.syntax.keywords import GLOBAL_WRAPPERS, LITERALS, words

BINARY = words("add fadd sub fsub mul fmul udiv sdiv fdiv urem srem frem shl lshr ashr and or xor")
CASTS = words(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast "
    "addrspacecast"
)
TERMINATORS = words(
    "ret br switch indirectbr invoke callbr resume catchswitch catchret cleanupret unreachable"
)
PADS = words("landingpad catchpad cleanuppad catchswitch")
CALLS = words("call invoke callbr")
TAIL_KINDS = words("tail musttail notail")
RECORDS = words("#dbg_value #dbg_declare #dbg_declare_value #dbg_assign #dbg_label")
DIRECTIVES = words("uselistorder uselistorder_bb")
WITHOUT_RESULT = RECORDS | words(
    "ret br switch indirectbr resume catchret cleanupret unreachable store fence"
)

FAST_MATH = words("fast nnan ninf nsz arcp contract afn reassoc")
FLAGS = FAST_MATH | words(
    "nuw nsw nusw exact disjoint nneg samesign inbounds inrange volatile atomic weak inalloca swifterror "
    "eq ne ugt uge ult ule sgt sge slt sle oeq ogt oge olt ole one ord ueq une uno true false"
)
ORDERINGS = words("syncscope unordered monotonic acquire release acq_rel seq_cst")

EXPRESSIONS = (
    BINARY
    | CASTS
    | words(
        "fneg icmp fcmp getelementptr select extractelement insertelement shufflevector extractvalue "
        "insertvalue blockaddress splat ptrauth"
    )
)
ASM_FLAGS = words("sideeffect alignstack inteldialect unwind")
VALUE_WORDS = LITERALS | EXPRESSIONS | GLOBAL_WRAPPERS | {"asm", "c"}
