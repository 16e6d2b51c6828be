"""The graph IR."""

from hapqc.ir.graph import Graph, HostArray, HostPart, Port, create_unique_name
from hapqc.ir.ops.attention import MatrixVectorProduct, OuterProductSum
from hapqc.ir.ops.base import Op, to_parameter
from hapqc.ir.ops.elementwise import Activation, Add, Affine, Multiply, Rescale, Table
from hapqc.ir.ops.layout import Concat, Flatten, Input, Select, SpaceToDepth, Upsample
from hapqc.ir.ops.neuron import Fire, FixedNeuron, Neuron, Reset
from hapqc.ir.ops.quantise import Quantise, RoundingShift
from hapqc.ir.ops.temporal import Delay, DelayLine, Repeat, TimeAffine, TimeReduce
from hapqc.ir.ops.windowed import BLOCK, Conv, ConvTranspose, Pool, Window
from hapqc.ir.schedule import Schedule, Tiling
from hapqc.ir.types import SPIKE, ZERO, Array, Interval, Shape, TensorType
from hapqc.ir.verify import InvalidGraphError, verify_graph

__all__ = [
    "BLOCK",
    "SPIKE",
    "ZERO",
    "Activation",
    "Add",
    "Affine",
    "Array",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Delay",
    "DelayLine",
    "Fire",
    "FixedNeuron",
    "Flatten",
    "Graph",
    "HostArray",
    "HostPart",
    "Input",
    "Interval",
    "InvalidGraphError",
    "MatrixVectorProduct",
    "Multiply",
    "Neuron",
    "Op",
    "OuterProductSum",
    "Pool",
    "Port",
    "Quantise",
    "Repeat",
    "Rescale",
    "Reset",
    "RoundingShift",
    "Schedule",
    "Select",
    "Shape",
    "SpaceToDepth",
    "Table",
    "TensorType",
    "Tiling",
    "TimeAffine",
    "TimeReduce",
    "Upsample",
    "Window",
    "create_unique_name",
    "to_parameter",
    "verify_graph",
]
