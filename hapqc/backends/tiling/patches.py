"""Selects the values that carry a patch of several pixels per word, where one pixel per cycle is too slow."""

import itertools
import math
from collections.abc import Collection, Mapping

from hapqc import ir
from hapqc.backends.components.window_buffer import MAX_WORD_BITS
from hapqc.backends.engines.compaction import can_skip_silence
from hapqc.backends.engines.polyphase import find_phases
from hapqc.backends.engines.registry import get_engine
from hapqc.backends.engines.workload import ConvWorkload, can_select_phases, is_depthwise
from hapqc.backends.netlist.patches import count_patches
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.errors import Problem
from hapqc.support.integers import list_divisors

_MAX_OUTPUT_PIXEL_COUNT = 16  # per word of a layer's result, each with its own engine
_MAX_INPUT_PIXEL_COUNT = 256  # per word of an input port
_RATE_MARGIN = 1.1  # of a patched stream over the interval, because some windows take several cycles
_PIXELWISE_OPS = (ir.FixedNeuron, ir.Rescale, ir.Table, ir.TimeReduce, ir.Add, ir.Multiply, ir.Concat)


def count_vectors(graph: ir.Graph, name: str, patch: Pair = SINGLE_PIXEL) -> int:
    """Return the number of patches in one sample of the value `name`, over all steps."""
    tensor_type = graph.types[name]
    return count_patches(tensor_type.shape, patch) * (graph.steps if tensor_type.timed else 1)


def has_whole_window_support(graph: ir.Graph, op: ir.Op, output_patch: Pair = SINGLE_PIXEL) -> bool:
    """Return whether `op` can read the whole windows of `output_patch` in one cycle."""
    if not isinstance(op, ir.Conv | ir.Pool):
        return False
    input_type = graph.types[op.inputs[0]]
    window_bits = op.window.taps * input_type.channels * input_type.range.bits
    return math.prod(output_patch) * window_bits <= MAX_WORD_BITS


def select_patches(graph: ir.Graph, interval: float, excluded_names: Collection[str] = ()) -> dict[str, Pair]:
    """Return, by value, the smallest patch that reaches `interval` or, failing that, the fastest legal one.

    Values with one pixel per word are omitted. The ops in `excluded_names` neither read nor write patches.
    """
    patches: dict[str, Pair] = {}
    if all(count_vectors(graph, op.name) <= interval for op in graph.ops):
        return patches
    for region in reversed(_find_regions(graph)):
        neighbours = {*region, *(user.name for name in region for user in graph.users[name])}
        if not neighbours.isdisjoint(excluded_names):
            continue
        candidates = _list_legal_patches(graph, region, patches)
        counts = {patch: max(count_vectors(graph, name, patch) for name in region) for patch in candidates}
        if counts[SINGLE_PIXEL] > interval:
            sufficient = [patch for patch in candidates if _RATE_MARGIN * counts[patch] <= interval]
            patch = sufficient[0] if sufficient else min(candidates, key=counts.__getitem__)
            patches |= dict.fromkeys(region if patch != SINGLE_PIXEL else (), patch)
    return patches


def find_patch_problems(graph: ir.Graph, patches: Mapping[str, Pair]) -> list[Problem]:
    """Return a problem for each entry of `patches`, as read from IR text, that cannot be built."""
    problems = [
        Problem(name, "has a patch but is not an op") for name in patches if name not in graph.by_name
    ]
    for region in _find_regions(graph) if patches else ():
        legal, used = (
            _list_legal_patches(graph, region, patches),
            {patches.get(name, SINGLE_PIXEL) for name in region},
        )
        if len(used) > 1 or not used <= set(legal):
            message = f"have the patches {sorted(used)}, but must share one of {legal}; run the pass tile"
            problems.append(Problem(", ".join(region), message))
    for op in graph.ops:
        if isinstance(op, ir.Conv) and op.tiling and not is_depthwise(op):
            has_all_units = (
                op.name not in patches
                or op.tiling.skips_silence
                or op.tiling.lanes == op.tiling.units == len(op.weight)
            )
            if not has_all_units or (not op.tiling.whole_window and patches.keys() & {op.name, *op.inputs}):
                message = (
                    "needs whole_window for a patch, and one lane and unit per channel for a patched result"
                )
                problems.append(Problem(op.name, f"{message}; run the pass tile"))
            if op.tiling.phases != SINGLE_PIXEL and (
                op.tiling.phases != find_phases(graph, op)
                or not can_select_phases(ConvWorkload(op, graph.types[op.inputs[0]], graph.steps), op.tiling)
            ):
                message = f"cannot skip the zeros of an Upsample by {op.tiling.phases} with this tiling"
                problems.append(Problem(op.name, f"{message}; remove phases, or run the pass tile"))
            if (
                op.tiling.masked
                and not op.tiling.whole_window
                and get_engine(op.tiling.engine, op.name).omits_pruned_inputs
            ):
                message = f"masked needs whole_window in the {op.tiling.engine} engine"
                problems.append(Problem(op.name, f"{message}; remove masked, or run the pass tile"))
            if op.tiling.skips_silence and not (
                op.tiling.whole_window and graph.schedule and can_skip_silence(graph, op, graph.schedule)
            ):
                message = (
                    "skips_silence needs whole_window, time innermost, constant weights, and neurons "
                    "with parameters per channel"
                )
                problems.append(Problem(op.name, f"{message}; run the pass tile"))
    return problems


def _find_regions(graph: ir.Graph) -> list[tuple[str, ...]]:
    """Return the sets of values that share a patch, each before those that read it.

    Pixelwise ops connect their values. A residual connection also includes the layers that it bypasses.
    """
    regions_by_name: dict[str, tuple[str, ...]] = {op.name: (op.name,) for op in graph.ops}
    for op in graph.ops:
        if isinstance(op, _PIXELWISE_OPS):
            merged = sorted({name for member in (op.name, *op.inputs) for name in regions_by_name[member]})
            regions_by_name |= dict.fromkeys(merged, tuple(merged))
    regions = list(dict.fromkeys(regions_by_name.values()))
    if all(len(op.inputs) < 2 for op in graph.ops):
        return regions
    import networkx as nx  # slow to import, and a chain is in order already

    dataflow = nx.DiGraph()
    dataflow.add_nodes_from(regions)
    dataflow.add_edges_from(
        (regions_by_name[name], regions_by_name[op.name]) for op in graph.ops for name in op.inputs
    )
    components = nx.condensation(dataflow)
    return [
        tuple(sorted(itertools.chain(*components.nodes[node]["members"])))
        for node in nx.topological_sort(components)
    ]


def _list_legal_patches(graph: ir.Graph, region: tuple[str, ...], patches: Mapping[str, Pair]) -> list[Pair]:
    """Return the legal patches of `region` by ascending size, and among equal sizes by ascending height.

    A patch must divide each consumer's stride times that consumer's own entry in `patches`. At an output port
    it is one row high and divides the row, so that the port has no spare pixels.
    """
    ops = [graph.by_name[name] for name in region]
    producers = [op for op in ops if not isinstance(op, (ir.Input, *_PIXELWISE_OPS))]
    multiples = [(1, graph.types[port.value].shape[2]) for port in graph.outputs if port.value in region]
    for consumer in (
        user for name in region for user in graph.users[name] if not isinstance(user, _PIXELWISE_OPS)
    ):
        if not isinstance(consumer, ir.Conv | ir.Pool) or not has_whole_window_support(graph, consumer):
            return [SINGLE_PIXEL]
        if consumer.name not in region:
            row_count, column_count = patches.get(consumer.name, SINGLE_PIXEL)
            multiples.append((consumer.stride[0] * row_count, consumer.stride[1] * column_count))
    max_pixel_count = _MAX_OUTPUT_PIXEL_COUNT if producers else _MAX_INPUT_PIXEL_COUNT
    heights, widths = (list_divisors(math.gcd(*(pair[axis] for pair in multiples)) or 1) for axis in (0, 1))
    return [
        patch
        for patch in sorted(itertools.product(heights, widths), key=math.prod)
        if patch == SINGLE_PIXEL
        or (
            math.prod(patch) <= max_pixel_count
            and all(has_whole_window_support(graph, op, patch) for op in producers)
        )
    ]
