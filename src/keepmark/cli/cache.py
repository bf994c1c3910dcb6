"""Show or clear the cache that takes marks from compiles to links.

Existing records do not need it. Objects compiled before it was cleared are read from their own flags alone.

example:
  keepmark cache clear

environment:
  KEEPMARK_CACHE_DIR     its folder (default: $XDG_CACHE_HOME/keepmark, or ~/.cache/keepmark)
  KEEPMARK_CACHE_LIMIT   its size, such as 500M or 2G (default: 256M)
"""

import argparse
import json

from keepmark.record import cache

MEBIBYTE = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "clear":
        cache.clear()
    folder, (entries, size), limit = cache.folder(), cache.usage(), cache.limit()
    if arguments.format == "json":
        print(json.dumps({"version": 1, "folder": folder, "entries": entries, "size": size, "limit": limit}))
    else:
        print(f"{folder}: {entries} entries, {size / MEBIBYTE:.1f} of {limit / MEBIBYTE:.1f} MiB")
    return 0
