"""`check`, `size`, `diff` and `report` on the big link, beside the plain lld link.

Needs Debian's llvm-22-dev, lld-22 and chromium.
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from link import big_link
from measuring import KEEPMARK, check, measure, megabytes, options

MOST_MEGABYTES = 15
MOST_SECONDS_TO_WRITE = 6
MOST_SECONDS_TO_OPEN = 3
# Each query, with its target as a multiple of the plain link's CPU time.
QUERIES = {
    "check big --exit-zero": 1,
    "size big": 1,
    "size big --by file": 1,
    "size big --by archive": 1,
    "size big --by root": 1,
    "size big --format json": 1,
    "diff big big": 2,
    "diff big uncollected": 2,  # about 18,000 symbols appear
    "diff uncollected big --format json": 2,
}


def quietly(arguments):
    return ["sh", "-c", 'exec "$@" > /dev/null', "sh", *KEEPMARK, *arguments.split()]


def seconds_to_open(path, runs):
    """Wall time, and the page's CPU time, until the overview is drawn and the search works."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(runs):
            page = browser.new_page()
            metrics = page.context.new_cdp_session(page)
            metrics.send("Performance.enable")
            start = time.perf_counter()
            page.goto(path.resolve().as_uri())
            page.wait_for_selector("body[data-state=loaded]")
            wall = time.perf_counter() - start
            found = {
                each["name"]: each["value"] for each in metrics.send("Performance.getMetrics")["metrics"]
            }
            times.append((wall, found["ProcessTime"]))
            page.close()
    return min(times)


def main():
    runs = options(__doc__).runs
    uncollected = [*big_link("lld", "uncollected"), "-Wl,--no-gc-sections"]
    measure(1, [*KEEPMARK, "run", *big_link("lld")], [*KEEPMARK, "run", *uncollected])
    plain, *costs = measure(runs, big_link("lld", "plain"), *map(quietly, QUERIES))
    print(f"plain lld link: {plain.seconds:.2f} s")
    holds = True
    for (query, target), cost in zip(QUERIES.items(), costs, strict=True):
        ratio = cost.seconds / plain.seconds
        holds &= check(f"{query}, {cost.seconds:.2f} s", ratio, ratio <= target, f"{target}x")

    (writing,) = measure(1, quietly("report big -o big.html"))
    size, (opening, busy) = megabytes("big.html"), seconds_to_open(Path("big.html"), runs)
    print(f"report: written in {writing.seconds:.1f} s (target {MOST_SECONDS_TO_WRITE})")
    print(f"  {writing.seconds / plain.seconds:.1f}x the plain link")
    print(f"  {size:.1f} MB (target {MOST_MEGABYTES})")
    print(f"  opens in {opening:.1f} s (target {MOST_SECONDS_TO_OPEN}), with {busy:.1f} s of CPU time")
    holds &= writing.seconds <= MOST_SECONDS_TO_WRITE
    return 0 if holds and size < MOST_MEGABYTES and opening <= MOST_SECONDS_TO_OPEN else 1


if __name__ == "__main__":
    sys.exit(main())
