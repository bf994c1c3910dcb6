"""The compiler options behind common module flags."""

from keepmark.ir.core.flags import Flag, show
from keepmark.ir.marker import MARKER

BRANCH_PROTECTION = {
    "branch-target-enforcement": "-mbranch-protection=bti",
    "sign-return-address": "-mbranch-protection=pac-ret",
    "sign-return-address-all": "-mbranch-protection=pac-ret+leaf",
    "sign-return-address-with-bkey": "-mbranch-protection=pac-ret+b-key",
    "branch-protection-pauth-lr": "-mbranch-protection=pac-ret+pc",
    "guarded-control-stack": "-mbranch-protection=gcs",
}
PROTECTIONS = BRANCH_PROTECTION | {
    "cf-protection-branch": "-fcf-protection=branch",
    "cf-protection-return": "-fcf-protection=return",
}
OPTIONS = PROTECTIONS | {
    "wchar_size": "-fshort-wchar",
    "min_enum_size": "-fshort-enums",
    "Code Model": "-mcmodel",
    "Large Data Threshold": "-mlarge-data-threshold",
    "target-abi": "-mabi",
    "riscv-isa": "-march",
    "float-abi": "-mlong-double-64, -mlong-double-128 or -mabi=ieeelongdouble",
    "PIC Level": "-fpic, -fPIC, -fpie, -fPIE or -fno-pic",
    "PIE Level": "-fpie or -fPIE",
    "SemanticInterposition": "-fsemantic-interposition",
    "direct-access-external-data": "-fdirect-access-external-data",
    "RtLibUseGOT": "-fno-plt",
    "SmallDataLimit": "-msmall-data-limit",
    "NumRegisterParameters": "-mregparm",
    "override-stack-alignment": "-mstack-alignment",
    "stack-protector-guard": "-mstack-protector-guard",
    "stack-protector-guard-reg": "-mstack-protector-guard-reg",
    "stack-protector-guard-offset": "-mstack-protector-guard-offset",
    "stack-protector-guard-symbol": "-mstack-protector-guard-symbol",
    "Dwarf Version": "-gdwarf-N",
    "DWARF64": "-gdwarf64",
    "CodeView": "-gcodeview",
    "uwtable": "-funwind-tables or -fasynchronous-unwind-tables",
    "frame-pointer": "-fno-omit-frame-pointer",
    "cfguard": "-mguard or /guard:cf",
    "kcfi": "-fsanitize=kcfi",
    "kcfi-offset": "-fpatchable-function-entry",
    "EnableSplitLTOUnit": "-fsplit-lto-unit",
    "ThinLTO": "-flto=thin or -flto=full",
    "UnifiedLTO": "-funified-lto",
    "Virtual Function Elim": "-fvirtual-function-elimination",
    "Objective-C Version": "-fobjc-runtime",
    "SDK Version": "-isysroot",
    MARKER: "-fobjc-arc, for the architecture in --target or -arch",
}
_CODE_MODELS = ("tiny", "small", "kernel", "medium", "large")
_SETTINGS: dict[str, dict[object, str]] = {
    "wchar_size": {2: "-fshort-wchar", 4: "-fno-short-wchar"},
    "min_enum_size": {1: "-fshort-enums", 4: "-fno-short-enums"},
    "Code Model": {number: f"-mcmodel={name}" for number, name in enumerate(_CODE_MODELS)},
    "PIC Level": {0: "-fno-pic", 1: "-fpic or -fpie", 2: "-fPIC or -fPIE"},
    "PIE Level": {1: "-fpie", 2: "-fPIE"},
}
_LONGEST_VALUE = 200


def describe(flag: Flag) -> str:
    """A flag's value, with the setting that gives it."""
    text = show(flag.value)
    text = text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
    setting = _SETTINGS.get(flag.key, {}).get(flag.value)
    if flag.key == "target-abi":
        setting = f"-mabi={flag.value}"
    return f"{text} ({setting})" if setting else text
