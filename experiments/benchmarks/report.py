"""Format results as a Markdown table and as a chart."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

lazy from matplotlib.figure import Figure

import lr_jax
from experiments.benchmarks.cases import GEOMETRIC_MEAN_TARGETS

CALLS = ("first", "warm")
HEADER = ("Case", "First", "Ratio", "Warm", "Ratio", "Fastest peer", "Targets", "Status")
COLORS = {"met": "#0072b2", "missed": "#d55e00", "no target": "#999999"}


def describe_machine():
    path = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", path.read_text()) if path.exists() else None
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    return (
        f"{model[1] if model else platform.machine()}, {os.process_cpu_count()} cores, "
        f"{platform.system()}; Python {platform.python_version()}, "
        f"lr-jax {lr_jax.__version__}, {versions}"
    )


def compute_ratio(result, call):
    """Return the peer's time over lr_jax's, or None if either is missing."""
    baseline = result.get("baselines", {}).get(call)
    return baseline["seconds"] / result[call] if baseline and call in result else None


def is_inaccurate(result):
    return result.get("error") is not None and result["error"] > result["max_error"]


def list_misses(result):
    limits, targets = result["memory_limits"], result["targets"]
    misses = [
        call
        for call in CALLS
        if (compute_ratio(result, call) or float("inf")) < (targets[call] or 0)
    ]
    misses += ["accuracy"] * is_inaccurate(result)
    return misses + ["memory" for key in limits if result["memory"].get(key, 0) > limits[key]]


def format_status(result):
    if "skipped" in result:
        return "skipped"
    if "failed" in result:
        return "MISS (failed)"
    if misses := list_misses(result):
        return f"MISS ({', '.join(misses)})"
    targeted_calls = [call for call in CALLS if result["targets"][call]]
    if not all(compute_ratio(result, call) for call in targeted_calls):
        return "no peer"
    return "met" if targeted_calls or result["memory_limits"] else ""


def format_duration(seconds):
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 9.995e-4 else f"{seconds * 1e6:.3g} µs"


def format_ratio(ratio):
    return f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 10 else 2 if ratio >= 0.1 else 3}f}×"


def format_bound(baseline):
    return "> " if baseline.get("is_lower_bound") else ""


def format_title(result):
    return result["title"] + (f" (scale {result['scale']:g})" if result["scale"] != 1 else "")


def format_row(result):
    baselines, targets = result.get("baselines", {}), result["targets"]
    cells = [format_title(result)]
    for call in CALLS:
        ratio = compute_ratio(result, call)
        cells += [
            format_duration(result[call]) if call in result else "",
            format_bound(baselines[call]) + format_ratio(ratio) if ratio else "",
        ]
    names = "; ".join(dict.fromkeys(baseline["name"] for baseline in baselines.values()))
    times = "; ".join(
        format_bound(baseline) + format_duration(baseline["seconds"])
        for baseline in baselines.values()
    )
    return (
        *cells,
        f"{names} ({times})" if baselines else "",
        ", ".join(f"{call} {targets[call]:.3g}×" for call in CALLS if targets[call]),
        format_status(result),
    )


def generate_notes(results):
    for description, call, names, target in GEOMETRIC_MEAN_TARGETS:
        members = [results.get(name, {}) for name in names]
        ratios = [compute_ratio(result, call) for result in members]
        if all(ratios) and not any(map(is_inaccurate, members)):
            mean = geometric_mean(ratios)
            yield (
                f"Geometric mean of the {description}, {call} call: {format_ratio(mean)} "
                f"(target {target}×, {'met' if mean >= target else 'MISS'})."
            )
    problems = {}
    for name, result in results.items():
        if reason := result.get("skipped") or result.get("failed"):
            yield f"{name}: {reason}"
            continue
        if is_inaccurate(result):
            yield f"{name}: relative error {result['error']:.1e} exceeds {result['max_error']:g}."
        elif "error" in result and result["error"] is None:
            yield f"{name}: accuracy was not checked, since no reference answer is available."
        for key, limit in result["memory_limits"].items():
            if result["memory"].get(key, 0) > limit:
                yield f"{name}: {key} is {result['memory'][key]:,.0f}, over {limit:,.0f}."
        if not result["baselines"]:
            for baseline, error in result["inaccurate_baselines"].items():
                yield f"{name}: {baseline} stopped at a relative error of {error:.1e}."
    for name, result in results.items():
        for baseline, problem in result.get("baseline_problems", {}).items():
            problems.setdefault((baseline, problem), []).append(name)
    for (baseline, problem), names in problems.items():
        yield f"Skipped {baseline} in {', '.join(names)}: {problem}."
    peers = {
        f"{re.split('[ ,]', baseline['name'])[0]} {baseline['version']}"
        for result in results.values()
        for baseline in result.get("baselines", {}).values()
        if "version" in baseline
        and baseline["name"].startswith(
            ("scikit-learn", "statsmodels", "glum", "skglm", "adelie", "optimistix")
        )
    }
    for machine in sorted({result["machine"] for result in results.values()}):
        yield ", ".join([machine, *sorted(peers)])


def format_ratios(result):
    """Return the first and warm ratios in one cell."""
    if "failed" in result:
        return "failed"
    ratios = filter(None, format_row(result)[2:5:2]) if "first" in result else ()
    return "; ".join(ratios) + " (inaccurate)" * is_inaccurate(result)


def format_markdown(results, results_by_scale=None):
    """Return a table with aligned columns, which also reads well in a terminal, and its notes.

    `results_by_scale` adds a column of ratios for each of its scales.
    """
    rows = [HEADER, *map(format_row, results.values())]
    for scale in sorted(results_by_scale or (), key=float, reverse=True):
        cells = (format_ratios(results_by_scale[scale].get(name, {})) for name in results)
        column = f"Scale {scale}", *cells
        rows = [(*row[:5], cell, *row[5:]) for row, cell in zip(rows, column, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    table = "\n".join(
        f"| {' | '.join(map(str.ljust, cells, widths, strict=True))} |" for cells in rows
    )
    return "\n\n".join([table, *generate_notes(results)]) + "\n"


def draw_chart(results):
    """Draw each ratio as a bar from 1 on a log axis: first calls in the wide panel, then warm."""
    results = [result for result in results.values() if compute_ratio(result, "first")]
    figure = Figure(figsize=(11, 1.4 + 0.24 * len(results)), dpi=130, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(5, 3))
    for ax, call, title in zip(panels, CALLS, ("First call", "Warm call"), strict=True):
        for index, result in enumerate(results):
            if ratio := compute_ratio(result, call):
                _draw_bar(ax, index, ratio, result["targets"][call], is_inaccurate(result))
                label = format_bound(result["baselines"][call]) + format_ratio(ratio)
                ax.text(1, index, label, va="center", size=8, transform=ax.get_yaxis_transform())
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.xaxis.set_minor_formatter("")
        ax.use_sticky_edges = False
        ax.margins(x=0.06, y=0.01)
        ax.axvline(1, color="0.3", linewidth=0.8)
        ax.set_title(title, weight="bold" if call == "first" else None)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(left=False)
    panels[0].set_yticks(range(len(results)), map(format_title, results), size=8)
    panels[0].invert_yaxis()
    figure.supxlabel(
        "Speed relative to the fastest peer. Tick: target. Blue: met. Orange: missed. "
        "Grey: no target.",
        size=9,
    )
    return figure


def _draw_bar(ax, index, ratio, target, is_inaccurate):
    is_missed = is_inaccurate or ratio < (target or 0)
    color = COLORS["missed" if is_missed else "met" if target else "no target"]
    ax.barh(index, ratio - 1, left=1, height=0.7, color=color)
    if target:
        ax.plot(target, index, "k|", markersize=10)
