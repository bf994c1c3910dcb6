"""Splitting a command line of ld64.lld or Apple's linker into options, their values, and inputs."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from keepmark.link.arguments import INPUT, Argument

# By how many values they take
OPTIONS_WITH_VALUES = {
    1: """
    A F L O U Y add_ast_path alias_list allowable_client arch bitcode_process_mode bitcode_symbol_map
    bundle_loader cache_path_lto client_name commons compatibility_version current_version dependency_info
    dirty_data_list dot dtrace dyld_env dylib_compatibility_version dylib_current_version dylib_file
    dylib_install_name dylinker_install_name e exported_symbol exported_symbols_list exported_symbols_order
    filelist final_output force_load force_symbols_not_weak_list force_symbols_weak_list framework headerpad
    ignore-auto-link-option image_base init install_name interposable_list lazy_framework lazy_library
    load_hidden lto_library map max_default_common_align max_relative_cache_size_lto mcpu mllvm
    multiply_defined multiply_defined_unused needed_framework needed_library non_global_symbols_no_strip_list
    non_global_symbols_strip_list o objc_abi_version object_path_lto order_file oso_prefix pagezero_size
    prune_after_lto prune_interval_lto read_only_relocs reexport_framework reexport_library
    reexported_symbols_list reproduce rpath sdk_version sect_diff_relocs seg1addr seg_addr_table_filename
    segalign segment_order segs_read_only_addr segs_read_write_addr stack_addr stack_size sub_library
    sub_umbrella syslibroot u umbrella unaligned_pointers undefined unexported_symbol unexported_symbols_list
    upward_framework upward_library weak_framework weak_library weak_reference_mismatches why_live
    """,
    2: """
    add_empty_section alias move_to_ro_segment move_to_rw_segment rename_segment section_order
    sectobjectsymbols seg_page_size segaddr
    """,
    3: "platform_version sectalign sectcreate sectorder segcreate segprot",
    4: "rename_section",
}
VALUE_COUNTS = {name: count for count, names in OPTIONS_WITH_VALUES.items() for name in names.split()}
JOINED = re.compile(r"((?:weak-|needed-|reexport-|upward-|hidden-|lazy-)?l|L|F)(.+)", re.DOTALL)
LOOK_JOINED = ("ld_classic", "ld_new", "ld64")


def split_arguments(words: Sequence[str]) -> Iterator[Argument]:
    remaining = iter(words)
    for word in remaining:
        name = word.lstrip("-")
        if name == word:
            yield Argument(INPUT, word, (word,))
        elif count := VALUE_COUNTS.get(name, name.endswith("_version_min")):
            values = tuple(islice(remaining, count))
            yield Argument(name, "".join(values[:1]), (word, *values))
        elif (joined := JOINED.fullmatch(word[1:])) and name not in LOOK_JOINED:
            yield Argument(joined[1], joined[2], (word,))
        else:
            name, _, value = name.partition("=")
            yield Argument(name, value, (word,))
