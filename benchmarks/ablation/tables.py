"""The ablation's results as Markdown."""

import json

ROWS = {
    "float": "float, default formats",
    "untuned": "fixed point, no tuning",
    "pruned": "pruning only",
    "weights": "weight QAT",
    "both": "weight and membrane QAT",
    "third": "HAPQ, budget of a third",
    "fifth": "HAPQ, budget of a fifth",
    "widened": "the same, widened and unpruned",
}
HEADINGS = (
    "variant",
    "validation",
    "mAP50:95",
    "mAP50",
    "area",
    "RAMB36",
    "cycles",
    "area x cycles falls by",
    "source",
)


def compute_area(usage):
    return max(usage["lut_sites"], usage["ff"] / 2)


def compute_cost(usage):
    return compute_area(usage) * usage["cycles"]


def read_result(directory, row, suffix):
    path = directory / f"{row}.{suffix}"
    return json.loads(path.read_text()) if path.exists() else None


def read_usage(directory, row, is_measured):
    """Return the resources and cycles of `row`, measured or estimated, or None if they are missing."""
    if not is_measured:
        return (result := read_result(directory, row, "json")) and result["estimate"]
    area, simulation = (read_result(directory, row, f"{tool}.json") for tool in ("yosys", "verilator"))
    return area and simulation and area | simulation


def print_table(directory):
    """Print a row's measured usage if it and the float row have one, and else compare their estimates."""
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    for row, title in ROWS.items():
        if not (result := read_result(directory, row, "json")):
            continue
        is_measured = all(read_usage(directory, name, True) for name in ("float", row))
        baseline, usage = (read_usage(directory, name, is_measured) for name in ("float", row))
        gain = compute_cost(baseline) / compute_cost(usage) if baseline else float("nan")
        print(
            f"| {title} | {result['validation']:.3f} | {result['map']:.3f} | {result['map50']:.3f} "
            f"| {compute_area(usage):,.0f} | {usage['bram36']:.1f} | {usage['cycles']:,.0f} | {gain:.2f} |",
            f"measured, {usage['mismatches']} mismatches |" if is_measured else "estimated |",
        )
    if baseline := read_result(directory, "float", "json"):
        print(f"\nIn float arithmetic, the float model has an mAP50:95 of {baseline['float_map']:.3f}.")
