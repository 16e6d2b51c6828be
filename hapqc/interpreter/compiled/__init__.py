"""JIT kernels for the expensive integer ops. They load slowly, so only large jobs import them."""

from hapqc.interpreter.compiled.concat import compile_concat
from hapqc.interpreter.compiled.conv import compile_conv
from hapqc.interpreter.compiled.neuron import CompiledNeuron
from hapqc.interpreter.compiled.pointwise import compile_rescale, compile_table
from hapqc.interpreter.compiled.pool import compile_pool

__all__ = [
    "CompiledNeuron",
    "compile_concat",
    "compile_conv",
    "compile_pool",
    "compile_rescale",
    "compile_table",
]
