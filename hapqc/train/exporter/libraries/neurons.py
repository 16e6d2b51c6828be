"""Translates each library's neurons to the LIF op."""

from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import getclosurevars
from math import ceil
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hapqc.frontends.thresholds import INFINITE_THRESHOLD, LARGE_THRESHOLD
from hapqc.ir import Fire, Reset
from hapqc.ir.ops.neuron_modes import NeuronModes
from hapqc.train.nn.dynamics import NeuronConfig, NeuronParameters
from hapqc.train.nn.layers import SelfFeedback

_PARALLEL_NEURONS = ("PSN", "MaskedPSN", "SlidingPSN")  # matrices over steps, which are traced as they are


class UnsupportedNeuronError(Exception):
    """The LIF op cannot express a neuron. The message gives the cause and an alternative."""


@dataclass(frozen=True)
class Translation:
    parameters: NeuronParameters
    config: NeuronConfig
    layout: Literal["step", "T,B", "B,T", "B*T"]  # of one call's input
    feedback: nn.Module | None = None
    input_weights: Tensor | None = None
    # Builds the call's result from spikes and membranes, with None for state that the op does not output.
    pack_result: Callable[[Tensor, Tensor], Any] = field(default=lambda spikes, _: spikes)
    is_membrane_before_reset: bool = False  # `pack_result` gets the membranes before the reset and v_min
    input_bias: Tensor | None = None


def translate_neuron(neuron: nn.Module) -> Translation:
    """Translate `neuron` by its nearest library base class, so that a subclass with equal dynamics works."""
    ancestor = next(cls for cls in type(neuron).__mro__ if get_library_name(cls))
    _, supported, translator = _LIBRARIES[get_library_name(ancestor)]
    if ancestor.__name__ not in supported.split():
        raise UnsupportedNeuronError(
            f"{ancestor.__name__} has no equivalent in the LIF op; use {supported.replace(' ', ', ')}"
        )
    return translator(neuron, ancestor.__name__)


def is_neuron(layer: nn.Module) -> bool:
    if any(get_library_name(cls) and cls.__name__ in _PARALLEL_NEURONS for cls in type(layer).__mro__):
        return False
    module_names = tuple(module_name for packages, _, _ in _LIBRARIES.values() for module_name in packages)
    return any(cls.__module__.startswith(module_names) for cls in type(layer).__mro__)


def get_library_name(cls: type) -> str:
    package = cls.__module__.partition(".")[0]
    return package if package in _LIBRARIES else ""


def _translate_snntorch(neuron: Any, class_name: str) -> Translation:
    if class_name == "LeakyParallel":
        return _translate_leaky_parallel(neuron)
    if neuron.inhibition:
        raise UnsupportedNeuronError("`inhibition` has no equivalent in the LIF op; turn it off")
    is_delayed = getattr(neuron, "reset_delay", True)
    levels = _read_state_levels(neuron, class_name, is_delayed)
    if class_name == "Alpha":
        return _translate_alpha(neuron)
    resets: dict[str, Reset] = {
        "subtract": "subtract_next" if is_delayed else "subtract_snntorch",
        "zero": "zero_next" if is_delayed and class_name != "Leaky" else "value",
        "none": "none",
    }
    reset = resets[neuron.reset_mechanism]
    beta, gain = neuron.beta.clamp(0, 1), None
    if class_name == "Lapicque":
        beta, gain = 1 - neuron.time_step / (neuron.R * neuron.C), neuron.time_step / neuron.C
    alpha = neuron.alpha.clamp(0, 1) if class_name.endswith("Synaptic") else None
    feedback = None
    if class_name.startswith("R"):
        feedback = neuron.recurrent if neuron.all_to_all else SelfFeedback(neuron.recurrent.V)
    amplitude = neuron.graded_spikes_factor.detach()
    is_graded = bool((amplitude != 1).any())
    # Leaky then returns its membrane before the reset, and the op after it. Only a readout needs that one.
    is_before_reset = reset == "value" and is_delayed
    is_readout = bool(neuron.threshold.min() >= LARGE_THRESHOLD)

    def pack_result(spikes: Tensor, membranes: Tensor) -> Any:
        spikes = spikes * amplitude if is_graded else spikes
        if neuron.init_hidden and not neuron.output:
            return spikes
        output_membranes = None if is_before_reset and not is_readout else membranes
        return (spikes, output_membranes) if alpha is None else (spikes, None, output_membranes)

    parameters = _build_parameters(beta, neuron.threshold, alpha, gain)
    return Translation(
        parameters,
        NeuronConfig("gt", reset, modes=NeuronModes(levels=levels)),
        "step",
        feedback,
        None,
        pack_result,
        is_before_reset and is_readout,
    )


def _read_state_levels(neuron: Any, class_name: str, is_delayed: bool) -> tuple[float, ...]:
    """Return the levels of the `state_quant` of the snnTorch `neuron`, or none."""
    if not neuron.state_quant:
        return ()
    if class_name not in ("Leaky", "RLeaky", "Lapicque") or not is_delayed:
        raise UnsupportedNeuronError(
            "`state_quant` is supported only on the membrane of Leaky, RLeaky or Lapicque with "
            "reset_delay=True; turn it off"
        )
    if getattr(neuron.state_quant, "__module__", "") != "snntorch.functional.quant":
        raise UnsupportedNeuronError("its `state_quant` is a custom function; use snntorch.functional.quant")
    return tuple(getclosurevars(neuron.state_quant).nonlocals["levels"].float().tolist())


def _translate_alpha(neuron: Any) -> Translation:
    """Translate snnTorch's Alpha. A difference of two exponentials is a synapse that acts one step late."""
    if neuron.reset_mechanism == "subtract":
        raise UnsupportedNeuronError(
            'reset_mechanism "subtract" of Alpha has no equivalent in the LIF op; use "zero" or "none"'
        )
    alpha, beta, is_reset = (
        neuron.alpha.clamp(0, 1),
        neuron.beta.clamp(0, 1),
        neuron.reset_mechanism == "zero",
    )
    gain = (alpha.log() / (beta.log() - alpha.log()) + 1) * (alpha - beta)
    modes = NeuronModes(delays_input=True, resets_synapse=is_reset)
    is_spikes_only = neuron.init_hidden and not neuron.output
    return Translation(
        _build_parameters(beta, neuron.threshold, alpha, gain),
        NeuronConfig("gt", "zero_next" if is_reset else "none", modes=modes),
        "step",
        pack_result=lambda spikes, membranes: spikes if is_spikes_only else (spikes, None, None, membranes),
    )


def _translate_leaky_parallel(neuron: Any) -> Translation:
    """Translate snnTorch's LeakyParallel: a ReLU RNN, whose state is compared and never reset."""
    rnn, amplitude = neuron.rnn, neuron.graded_spikes_factor.detach()
    beta = rnn.weight_hh_l0.diagonal()
    if not torch.equal(beta.clamp(0, 1).diag(), rnn.weight_hh_l0):
        raise UnsupportedNeuronError(
            "its recurrent weights are not decay factors in 0..1 on the diagonal; "
            "pass beta, with weight_hh_enable=False"
        )
    if neuron.threshold.min() < 0:
        raise UnsupportedNeuronError(f"its threshold must be at least 0, got {float(neuron.threshold.min())}")
    is_graded = bool((amplitude != 1).any())
    return Translation(
        _build_parameters(beta, neuron.threshold),
        NeuronConfig("gt", "none", v_min=0.0),
        "T,B",
        input_weights=rnn.weight_ih_l0,
        pack_result=lambda spikes, _: spikes * amplitude if is_graded else spikes,
        input_bias=(rnn.bias_ih_l0 + rnn.bias_hh_l0).detach() if rnn.bias else None,
    )


def _translate_spikingjelly(neuron: Any, class_name: str) -> Translation:
    leak = (
        0.0
        if class_name == "IFNode"
        else neuron.w.sigmoid()
        if class_name == "ParametricLIFNode"
        else 1 / neuron.tau
    )
    gain = leak if class_name != "IFNode" and neuron.decay_input else None
    rest = neuron.v_reset or 0.0
    config = NeuronConfig("ge", "subtract" if neuron.v_reset is None else "value", rest)
    if class_name == "ILIFNode":
        config = config._replace(
            fire="count", modes=NeuronModes("nearest", neuron.surrogate_function.max_spike_count)
        )
    threshold = neuron.v_threshold
    if threshold >= INFINITE_THRESHOLD:  # the library's idiom for an integrator, which is read through `v`
        config, threshold = NeuronConfig("none", "none"), 1.0

    def pack_result(spikes: Tensor, membranes: Tensor) -> Tensor:
        if neuron.step_mode == "m":
            neuron.v, neuron.v_seq = membranes[-1], membranes
        else:
            neuron.v = membranes
        return spikes

    parameters = _build_parameters(1 - leak, threshold, None, gain, leak * rest, rest)
    return Translation(
        parameters, config, "T,B" if neuron.step_mode == "m" else "step", pack_result=pack_result
    )


def _translate_norse(neuron: Any, class_name: str) -> Translation:
    norse_parameters = neuron.p.lif if "Refrac" in class_name else neuron.p
    fires = hasattr(norse_parameters, "v_th")
    if class_name.startswith("IAF"):
        parameters = _build_parameters(1, norse_parameters.v_th, v_init=norse_parameters.v_reset)
    else:
        leak = neuron.dt * norse_parameters.tau_mem_inv
        alpha = (
            1 - neuron.dt * norse_parameters.tau_syn_inv if hasattr(norse_parameters, "tau_syn_inv") else None
        )
        parameters = _build_parameters(
            1 - leak,
            norse_parameters.v_th if fires else 1,
            alpha,
            leak,
            leak * norse_parameters.v_leak,
            norse_parameters.v_leak,
        )
    if not fires:
        config = NeuronConfig("none", "none")
    elif getattr(getattr(norse_parameters, "reset_method", None), "__name__", "") == "reset_subtract":
        config = NeuronConfig("gt", "subtract")
    else:
        config = NeuronConfig("gt", "value", _to_scalar(norse_parameters.v_reset, "v_reset"))
    if "Refrac" in class_name and (step_count := ceil(_to_scalar(neuron.p.rho_reset, "rho_reset"))) > 0:
        config = config._replace(modes=NeuronModes(refractory_steps=step_count, holds_membrane=True))
    if class_name.startswith("LSNN"):
        decay = torch.as_tensor(1 - neuron.dt * norse_parameters.tau_adapt_inv).detach()
        parameters = parameters._replace(
            alpha=torch.as_tensor(alpha).detach(),
            adaptation_decay=decay,
            adaptation_jump=(decay * norse_parameters.beta).detach(),
        )
        config = config._replace(modes=NeuronModes(adapts="threshold", delays_input=True))
    feedback = None
    if "Recurrent" in class_name:
        feedback = nn.Linear(size := len(neuron.recurrent_weights), size, bias=False, device="meta")
        feedback.weight = nn.Parameter(neuron.recurrent_weights.detach())
    return Translation(
        parameters,
        config,
        "step" if class_name.endswith("Cell") else "T,B",
        feedback,
        getattr(neuron, "input_weights", None),
        lambda spikes, membranes: (spikes if fires else membranes, None),
    )


def _translate_sinabs(neuron: Any, class_name: str) -> Translation:
    fire_by_function: dict[str, Fire] = {"MultiSpike": "count", "SingleSpike": "ge", "NoneType": "none"}
    spike_fn, reset_fn, is_adaptive = neuron.spike_fn, neuron.reset_fn, class_name.startswith("ALIF")
    spike_function = getattr(spike_fn, "__name__", type(spike_fn).__name__)
    if spike_function not in fire_by_function:
        raise UnsupportedNeuronError(
            f"spike_fn {spike_function} has no equivalent in the LIF op; use MultiSpike or SingleSpike"
        )
    reset: Reset
    if spike_fn is None:
        reset = "none"
    elif getattr(reset_fn, "reset_value", None) == 0:
        reset = "value"
    elif hasattr(reset_fn, "subtract_value") and (
        reset_fn.subtract_value is None
        or (not is_adaptive and (neuron.spike_threshold == reset_fn.subtract_value).all())
    ):
        reset = "subtract"
    else:
        raise UnsupportedNeuronError(
            f"{reset_fn} has no equivalent in the LIF op; use MembraneSubtract() or MembraneReset()"
        )
    beta, alpha = neuron.alpha_mem_calculated, neuron.alpha_syn_calculated
    # Sinabs decays the synaptic current after adding the input, which is one more factor of alpha.
    gain = (1 - beta if neuron.norm_input else 1) * (1 if alpha is None else alpha)
    v_min = None if neuron.min_v_mem is None else _to_scalar(neuron.min_v_mem, "min_v_mem")
    feedback = getattr(neuron, "rec_connect", None)
    if getattr(feedback, "bias", None) is not None:
        raise UnsupportedNeuronError(
            "Sinabs leaves the bias of `rec_connect` out of the first step; build it with bias=False"
        )
    if feedback is not None and spike_fn is None:
        raise UnsupportedNeuronError(
            "with spike_fn=None it feeds back its membrane, not spikes; set a spike_fn"
        )
    config = NeuronConfig(fire_by_function[spike_function], reset, v_min=v_min)
    threshold = neuron.b0 if is_adaptive else neuron.spike_threshold if spike_fn else 1
    parameters = _build_parameters(beta, threshold, alpha, gain)
    if is_adaptive:
        if config.fire != "ge":
            raise UnsupportedNeuronError(
                f"an adaptive threshold needs spike_fn SingleSpike, got {spike_function}"
            )
        decay = neuron.alpha_adapt_calculated.detach()
        parameters = parameters._replace(
            adaptation_decay=decay, adaptation_jump=neuron.adapt_scale * (1 - decay)
        )
        config = config._replace(modes=NeuronModes(adapts="threshold"))
    return Translation(
        parameters,
        config,
        "B*T" if class_name.endswith("Squeeze") else "B,T",
        feedback,
        pack_result=lambda spikes, membranes: spikes if spike_fn else membranes,
        is_membrane_before_reset=spike_fn is None and v_min is not None,
    )


def _build_parameters(
    beta: Any, threshold: Any, alpha: Any = None, gain: Any = None, offset: Any = None, v_init: Any = None
) -> NeuronParameters:
    """Convert the arguments to tensors, omitting those at their neutral value."""

    def to_tensor(value: Any) -> Tensor:
        return torch.as_tensor(value, dtype=torch.float32).detach()

    optional = [
        None if value is None or (to_tensor(value) == neutral).all() else to_tensor(value)
        for value, neutral in ((alpha, 0), (gain, 1), (offset, 0), (v_init, 0))
    ]
    return NeuronParameters(to_tensor(beta), to_tensor(threshold).clamp(max=INFINITE_THRESHOLD), *optional)


def _to_scalar(value: Any, name: str) -> float:
    values = torch.as_tensor(value).unique()
    if len(values) > 1:
        raise UnsupportedNeuronError(f"`{name}` differs from neuron to neuron; use one value for the layer")
    return float(values[0])


# For each library: the packages that define its neurons, the supported classes, and their translator.
_LIBRARIES: dict[str, tuple[tuple[str, ...], str, Callable[[Any, str], Translation]]] = {
    "snntorch": (
        ("snntorch._neurons.neurons", "snntorch._neurons.leakyparallel"),
        "Leaky Synaptic Lapicque RLeaky RSynaptic Alpha LeakyParallel",
        _translate_snntorch,
    ),
    "spikingjelly": (
        ("spikingjelly.activation_based.neuron",),
        "IFNode LIFNode ParametricLIFNode ILIFNode",
        _translate_spikingjelly,
    ),
    "norse": (
        ("norse.torch.module.snn",),
        "LIFCell LIF LIFBoxCell IAFCell IAF LICell LI LIBoxCell LIFRecurrentCell LIFRecurrent "
        "LSNNCell LSNN LSNNRecurrentCell LSNNRecurrent LIFRefracCell LIFRefracRecurrentCell "
        "LIFRefracRecurrent",
        _translate_norse,
    ),
    "sinabs": (
        ("sinabs.layers.stateful_layer",),
        "IAF LIF ExpLeak IAFSqueeze LIFSqueeze ExpLeakSqueeze IAFRecurrent LIFRecurrent ALIF ALIFRecurrent",
        _translate_sinabs,
    ),
}
