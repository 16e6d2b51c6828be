"""The product of two streams, from gates and adders."""

from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.estimation.features import Features, ParameterValues
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import SPIKE, Op
from hapqc.support.integers import ceil_div


def _count_features(parameters: ParameterValues) -> Features:
    lane_count, term_count, term_width = (parameters[name] for name in ("LANE_COUNT", "A_WIDTH", "b_width"))
    adder_count = term_count - 1 + parameters["IS_A_SIGNED"]
    return {
        "product": lane_count * adder_count * (term_width + 1),
        "wiring": lane_count * term_count,
        "handshake": 3,
        "ff_data": lane_count * (term_count * term_width + (term_count - 1) * (term_width + 2)),
    }


_MODULE = register_module(
    RtlModule(
        name="hapqc_multiply",
        latency=lambda parameters: 1 + (parameters["A_WIDTH"] - 1).bit_length(),
        area_features=_count_features,
    )
)


def prepare_factors(builder: Builder, op: Op, inputs: list[Stream]) -> list[Stream]:
    """Return the `inputs` of `op` with their biases added, on no more bits than their types need."""
    factors = []
    for name, stream in zip(op.inputs, inputs, strict=True):
        interval, stream = builder.graph.types[name].range, materialise_bias(builder, stream)
        # Reloaded weights can widen any range but that of a spike.
        is_static = interval == SPIKE or not builder.is_reloadable
        factors.append(stream.resize_elements(interval) if is_static else stream)
    return factors


def multiply_streams(builder: Builder, a: Stream, b: Stream) -> Stream:
    """Multiply `a` and `b`, which have the same lanes and beats and no pending bias."""
    a, b = sorted((a, b), key=lambda stream: (stream.element_width, stream.interval.signed))
    extended = b.resize_elements(a.interval * b.interval)
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": a.lane_count,
        "A_WIDTH": a.element_width,
        "IS_A_SIGNED": pack_constants([a.interval.signed], 1),
        "OUTPUT_WIDTH": extended.element_width,
    }
    # A signed term is extended to the top of the sum, on average by half the width of `a`.
    hints = {"b_width": b.element_width + b.interval.signed * ceil_div(a.element_width - 1, 2)}
    ports = a.get_consumer_ports("a") | extended.get_consumer_ports("b")
    return builder.add_stream_instance(_MODULE.short_name, parameters, ports, extended, hints=hints)
