"""The kinds of root and edge. Their numbers are stored in records: add to them, never renumber."""

from enum import IntEnum


class Labelled(IntEnum):
    @property
    def label(self) -> str:
        """The spelling that users and JSON documents see."""
        return self.name.lower().replace("_", "-")


class Root(Labelled):
    """Why a chain starts. Where several roots reach a node, the lowest number explains it."""

    ENTRY = 1
    INIT_FINI = 2
    RETAIN = 3
    SCRIPT_KEEP = 4
    SCRIPT_REFERENCE = 5
    COMMAND_LINE = 6
    EXPORTED = 7
    START_STOP = 8
    NO_GC = 9
    # In an image with no record, whose script is not known:
    VECTOR_TABLE = 10
    UNEXPLAINED = 11


class Edge(Labelled):
    """How one step of a chain keeps the next."""

    ROOT = 0
    REFERENCE = 1
    SAME_SECTION = 2
    START_STOP = 3
    GROUP = 4
    LINK_ORDER = 5
    UNWIND = 6
    SCRIPT = 7
    ASSOCIATED = 8
    LIVE_SUPPORT = 9
    RETAIN_WITH = 10
    ANNOTATION = 11
    INLINED = 31  # keeps nothing: it says where a definition's code went


class Need(Labelled):
    """What makes a linker load a file."""

    GIVEN = 0  # an object on the command line, or a member of an archive that is loaded whole
    REFERENCE = 1  # another file has an undefined symbol that it defines
    ENTRY = 2
    OPTION = 3  # such as -u
    SCRIPT = 4  # such as EXTERN
    ASSIGNMENT = 5  # in a script
    LIBRARY = 6  # a shared one
    UNKNOWN = 7
    OVERRIDDEN = 8  # it was loaded for a weak definition, and goes with the member that overrode that


# These say that a linker had no reason to drop something, and not that the program uses it.
WEAK_ROOTS = (Root.NO_GC, Root.UNEXPLAINED)
UNREACHED = 0
NO_NODE = -1

ROOT_PHRASES = {
    Root.ENTRY: "the entry point",
    Root.INIT_FINI: "a constructor or destructor",
    Root.RETAIN: "marked to be retained",
    Root.SCRIPT_KEEP: "under KEEP in the linker script",
    Root.SCRIPT_REFERENCE: "named in the linker script",
    Root.COMMAND_LINE: "named on the command line",
    Root.EXPORTED: "exported",
    Root.START_STOP: "in a section named like a C identifier",
    Root.NO_GC: "not subject to garbage collection",
    Root.VECTOR_TABLE: "the vector table",
    Root.UNEXPLAINED: "no root is seen to reach it",
}

# Each reads on from the step before: "main refers to clamp".
EDGE_PHRASES = {
    Edge.REFERENCE: "refers to",
    Edge.SAME_SECTION: "shares its section with",
    Edge.START_STOP: "is a bound of the section that holds",
    Edge.GROUP: "is in one group with",
    Edge.LINK_ORDER: "has the linked section",
    Edge.UNWIND: "has unwind data that needs",
    Edge.SCRIPT: "is computed by the linker script from",
    Edge.ASSOCIATED: "is associated with",
    Edge.LIVE_SUPPORT: "is supported by",
    Edge.RETAIN_WITH: "is, or has inlined, the owner of",
    Edge.ANNOTATION: "annotates",
}
