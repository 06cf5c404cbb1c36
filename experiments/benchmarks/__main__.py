"""Time the first and warm calls of lr_jax against the fastest peer of equal accuracy."""

import argparse
import compileall
import json
import math
import sys
import time
from dataclasses import replace
from pathlib import Path

from experiments.benchmarks import report
from experiments.benchmarks.cases import CASES, select_cases
from experiments.benchmarks.measurement import measure_case

MAX_REUSE_SCALE_RATIO = 10  # beyond it, another solver is likely to be the fastest
SAVED_SEARCHES_PATH = Path(__file__).with_name("saved_searches.json")


def create_parser():
    parser = argparse.ArgumentParser("python -m experiments.benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help='cases, groups or "all" (default: the main cases)')
    add("--list", action="store_true", help="list the cases; * marks those that run only by name")
    add("--scale", type=float, default=1.0, help="multiply the number of rows by this")
    add("--seed", type=int, default=0, help="seed of the generated data")
    add("--rounds", type=int, default=1, help="report medians over this many processes per side")
    add("--max-ratio", type=float, help="stop a peer at this multiple of our time, to save time")
    add("--json", type=Path, help="merge the results into this file, and reuse its peer searches")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--search", action="store_true", help="ignore the stored peers, and search again")
    mode("--ours-only", action="store_true", help="use stored peer times, and store nothing")
    mode("--render", action="store_true", help="run nothing: report the stored results at --scale")
    add(
        "--save-searches",
        action="store_true",
        help="make --json's peers the built-in starting point",
    )
    add("--markdown", type=Path, help="write the table of all stored results here")
    add("--chart", type=Path, help="draw the ratios of all results at --scale here")
    return parser


def find_reusable_result(runs, name, scale):
    """Return the case's first result at the nearest scale that has a sufficient baseline."""

    def compute_scale_ratio(result):
        return round(max(result["scale"] / scale, scale / result["scale"]), 9)

    candidates = [results[name] for results in runs if name in results]
    return min(
        (
            result
            for result in candidates
            if result.get("contenders") and compute_scale_ratio(result) <= MAX_REUSE_SCALE_RATIO
        ),
        key=compute_scale_ratio,
        default=None,
    )


def save_searches(stored):
    """Keep the peers and tolerances. Without a seed, the times and references are never reused."""
    searches = {
        scale: {
            name: {key: result[key] for key in ("scale", "contenders", "baseline_problems")}
            for name, result in results.items()
            if result.get("contenders")
        }
        for scale, results in stored.items()
    }
    SAVED_SEARCHES_PATH.write_text(json.dumps(searches, indent=1) + "\n")


def load_results(path):
    """Return the results by scale, then by case name."""
    return json.loads(path.read_text()) if path and path.exists() else {}


def main(arguments=None):
    parser = create_parser()
    options = parser.parse_args(arguments)
    if options.list:
        for name, case in CASES.items():
            print(f"{name:34}{' ' if case.is_default else '*'} {case.title}")
        return 0
    if not (0 < options.scale < math.inf and options.rounds > 0):
        parser.error("--scale and --rounds must be positive")
    stored, saved_searches = load_results(options.json), load_results(SAVED_SEARCHES_PATH)
    results = stored.setdefault(f"{options.scale:g}", {})
    if options.render and not results:
        parser.error(f"--render needs --json with results at --scale {options.scale:g}")
    try:
        names = [] if options.render else select_cases(options.names)
    except ValueError as error:
        parser.error(str(error))
    # pip compiled the peers to bytecode. Under PYTHONDONTWRITEBYTECODE a checkout has none.
    compileall.compile_dir(Path(__file__).parents[2] / "lr_jax", quiet=1)
    new_results, start = {}, time.perf_counter()
    for name in names:
        case = CASES[name]
        result = new_results[name] = measure_case(
            replace(case, max_ratio=options.max_ratio or case.max_ratio),
            options.scale,
            options.seed,
            None
            if options.search
            else find_reusable_result(
                [*stored.values(), *saved_searches.values()], name, options.scale
            ),
            ours_only=options.ours_only,
            round_count=options.rounds,
        ) | {"machine": report.describe_machine()}
        cells = filter(None, report.format_row(result)[1:])
        print(f"[{time.perf_counter() - start:3.0f} s] {name}:", *cells, sep="  ", file=sys.stderr)
        if "skipped" not in result or name not in results:
            results[name] = result
        if options.json and not options.ours_only:
            temporary_path = options.json.with_suffix(".tmp")
            temporary_path.write_text(json.dumps(stored) + "\n")
            temporary_path.replace(options.json)
    results = {name: results[name] for name in CASES if name in results}
    print(report.format_markdown(new_results or results), end="")
    if options.save_searches:
        save_searches(stored)
    if options.markdown:
        others = {scale: r for scale, r in stored.items() if float(scale) != options.scale}
        options.markdown.write_text(report.format_markdown(results, others), encoding="utf-8")
    if options.chart:
        report.draw_chart(results).savefig(options.chart)
    return int(any("failed" in result for result in new_results.values()))


if __name__ == "__main__":
    sys.exit(main())
