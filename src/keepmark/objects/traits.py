"""What sections and symbols are, whatever the format. Records store these numbers: never renumber."""

from enum import IntEnum


class Trait(IntEnum):
    """Bits of `Sections.traits`."""

    ALLOC = 1  # takes room in the running program
    CODE = 2
    WRITE = 4
    ZERO_FILL = 8
    RETAIN = 16
    MERGE = 32  # constants that the linker may share or drop one by one
    UNWIND = 64  # edited by the linker entry by entry, never collected whole
    DEBUG = 128
    COMMON = 256  # stands for one common symbol
    SYNTHETIC = 512  # stands for something that is no section, such as a script's symbol
    PLACEHOLDER = 1024  # stands for one definition as it was before link-time optimisation
    IN_DOUBT = 2048  # a placeholder that cannot be told from its namesakes
    PINNED = 4096  # a placeholder that the optimiser must not remove
    THREAD_LOCAL = 8192  # of an image's section


class Binding(IntEnum):
    LOCAL = 0
    GLOBAL = 1
    WEAK = 2
    COMMON = 3


class SymbolKind(IntEnum):
    OTHER = 0
    FUNCTION = 1
    DATA = 2
    LABEL = 3  # names a place, not a definition: `.L1`, `$t`
    SECTION = 4
    FILE = 5


class Visibility(IntEnum):
    DEFAULT = 0
    HIDDEN = 1


# In place of a section's row
UNDEFINED = -1
ABSOLUTE = -2

NO_ROW = -1
