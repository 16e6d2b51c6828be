"""The estimated cost of synaptic delays by engine, on a 140-256-256-20 network with random weights.

Each synapse has one delay of 0 to 24 steps.

python -m benchmarks.delay_network [CYCLES_PER_STEP]
"""

import sys
import time

import numpy as np

from benchmarks.designs import lower_graph, tile_graph
from benchmarks.networks import NetworkBuilder
from hapqc import ir
from hapqc.backends import build_design
from hapqc.options import LayerTiling
from hapqc.support.errors import CheckError
from hapqc.targets.devices import find_device


def build_delay_network(sizes, tap_count, step_count):
    """Return a float graph with one random delay per synapse, and spikes for it."""
    builder = NetworkBuilder(steps=step_count, batch=4)
    x = builder.add_input((sizes[0], 1, 1), rate=0.1)
    for size in sizes[1:]:
        shape = (size, builder.types[x].channels, 1)
        is_synapse = builder.rng.integers(tap_count, size=shape) == np.arange(tap_count)
        weight = is_synapse * builder.rng.normal(0, 2.5 / np.sqrt(shape[1]), shape)
        taps = builder.add_op(ir.DelayLine, x, delays=tuple(range(tap_count)))
        x = builder.add_neuron(builder.add_conv(taps, weight=weight.reshape(size, -1)))
    return builder.build_graph(x), builder.samples


def main(cycles_per_step=2000):
    graph, samples = build_delay_network((140, 256, 256, 20), tap_count=25, step_count=100)
    graph = lower_graph(graph, samples, weight_bits=8)
    names = [op.name for op in graph.ops if isinstance(op, ir.Conv)]
    for engine in (None, "indexed", "event", "ranked"):
        start, layers = time.process_time(), dict.fromkeys(names, LayerTiling(engine)) if engine else {}
        try:
            tiled = tile_graph(graph, target_cycles=cycles_per_step * graph.steps, layers=layers)
        except CheckError as error:
            print(f"{engine}: {error}")
            continue
        design = build_design(tiled, find_device("xczu7ev"))
        engines, area = [tiled.by_name[name].tiling.engine for name in names], design.area
        print(
            f"{engine or 'auto'} {engines}: {area.lut:,.0f} LUTs, {area.bram36} RAMB36, {area.uram} URAM, "
            f"{design.cycles / graph.steps:,.0f} cycles per step; {time.process_time() - start:.0f} CPU s"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
