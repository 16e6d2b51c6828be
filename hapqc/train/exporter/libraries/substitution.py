"""Substitutes the LIF op for a library's neurons."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hapqc.support.errors import InputError, Problem
from hapqc.train.exporter.libraries.equivalence import (
    Calls,
    add_noise,
    record_calls,
    replay_noise,
    require_subclass_activity,
    verify_equivalence,
)
from hapqc.train.exporter.libraries.neurons import (
    Translation,
    UnsupportedNeuronError,
    get_library_name,
    is_neuron,
    translate_neuron,
)
from hapqc.train.exporter.libraries.runner import ModuleRunner
from hapqc.train.nn.dynamics import NeuronConfig, NeuronParameters, run_steps
from hapqc.train.nn.export_markers import fold_time, get_static_shape, unfold_time
from hapqc.train.nn.layers import run_neuron


@contextmanager
def substitute_neurons(module: nn.Module, example: Tensor, steps: int | None) -> Iterator[ModuleRunner]:
    """Run the library neurons of `module` as the LIF op in the block, unless it loops over them."""
    names = {
        layer: name or type(layer).__name__ for name, layer in module.named_modules() if is_neuron(layer)
    }
    translations = _translate_neurons(names)
    runner = ModuleRunner(module)
    try:
        with ExitStack() as patches:
            if any(translation.layout == "step" for translation in translations.values()):
                _infer_steps(runner, translations, example, steps)
            if steps is not None and runner.steps is None:
                raise InputError(
                    f"steps is {steps}, but it is only for a module that computes a single step; omit it"
                )
            if translations:
                with record_calls(runner, translations) as calls:
                    expected = runner.compute_original_results(example)
                runner.has_own_loop = any(
                    len(neuron_calls) > (runner.steps or 1) for neuron_calls in calls.values()
                )
                forwards = _build_substitutes(runner, translations, calls)
                substituted = {neuron: translations[neuron] for neuron in forwards}
                # The example may be all zero, so a second check adds noise to it and to every current.
                generator = torch.Generator().manual_seed(0)
                probe = example + torch.rand(example.shape, generator=generator).to(example)
                with (
                    record_calls(runner, substituted) as probe_calls,
                    add_noise(substituted, generator) as noise,
                ):
                    probe_expected = runner.compute_original_results(probe)
                for neuron, forward in forwards.items():
                    patches.enter_context(_patch_forward(neuron, forward))
                verify_equivalence(
                    runner, example, names, {neuron: calls[neuron] for neuron in forwards}, expected
                )
                with replay_noise(noise, runner.steps is not None):
                    verify_equivalence(runner, probe, names, probe_calls, probe_expected)
                require_subclass_activity(substituted, names, calls, probe_calls)
            yield runner
    finally:
        runner.reset_state()


def _translate_neurons(names: Mapping[nn.Module, str]) -> dict[nn.Module, Translation]:
    translations, problems = {}, []
    for neuron, name in names.items():
        try:
            translations[neuron] = translate_neuron(neuron)
        except UnsupportedNeuronError as reason:
            problems.append(Problem(name, str(reason)))
    if problems:
        raise InputError("the module has neurons that cannot be exported", problems)
    return translations


def _infer_steps(
    runner: ModuleRunner, neurons: Mapping[nn.Module, Any], example: Tensor, steps: int | None
) -> None:
    """Determine whether the module or its caller loops over the single-step `neurons`; update `runner`."""
    with record_calls(runner, neurons) as calls:
        try:
            runner.module(example)
        except RuntimeError, ValueError, AssertionError:
            if any(len(neuron_calls) > 1 for neuron_calls in calls.values()):
                raise
    runner.has_own_loop = any(len(neuron_calls) > 1 for neuron_calls in calls.values())
    if runner.has_own_loop:
        return
    has_conv1d = any(isinstance(layer, nn.Conv1d) for layer in runner.module.modules())
    if steps is None and example.ndim not in ((4,) if has_conv1d else (3, 5)):
        raise InputError(
            f"the module computes one step, and the example of shape {list(example.shape)} has no time axis; "
            "pass a complete sequence, [T, B, ...], or give steps=T to repeat one input T times"
        )
    if steps is not None and steps < 1:
        raise InputError(f"steps is {steps}; it must be at least 1")
    runner.steps, runner.is_static = steps or len(example), steps is not None


@contextmanager
def _patch_forward(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    layer.forward = forward
    try:
        yield
    finally:
        del layer.forward


def _build_substitutes(
    runner: ModuleRunner, translations: Mapping[nn.Module, Translation], calls: Calls
) -> dict[nn.Module, Callable[..., Any]]:
    if not runner.has_own_loop:
        return {
            n: _build_lif_forward(n, translations[n], runner.steps, len(neuron_calls[0][0]))
            for n, neuron_calls in calls.items()
        }
    # In a loop the libraries' own arithmetic is traced, but SpikingJelly wraps its own in custom ops.
    custom_op_neurons = [n for n in calls if "spikingjelly" in map(get_library_name, type(n).__mro__)]
    return {
        neuron: partial(_run_in_standard_ops, neuron, translations[neuron]) for neuron in custom_op_neurons
    }


def _run_in_standard_ops(neuron: Any, translation: Translation, x: Tensor) -> Tensor:
    is_step = translation.layout == "step"
    parameters = translation.parameters._replace(v_init=torch.as_tensor(neuron.v))
    results = run_steps(x[None] if is_step else x, parameters, translation.config)
    return translation.pack_result(*(y[0] if is_step else y for y in results))


def _build_lif_forward(
    neuron: Any, translation: Translation, steps: int | None, row_count: int
) -> Callable[..., Any]:
    layout = translation.layout
    if layout == "B*T":
        steps = neuron.num_timesteps if neuron.num_timesteps > 0 else row_count // neuron.batch_size

    def forward(x: Tensor, *_: Any, **__: Any) -> Any:
        if layout == "B*T":
            x = x.reshape(-1, steps or 1, *get_static_shape(x)[1:])
        if layout != "T,B":
            x = unfold_time(x, steps or 1) if layout == "step" else x.transpose(0, 1)
        if translation.input_weights is not None:
            x = unfold_time(
                nn.functional.linear(fold_time(x), translation.input_weights, translation.input_bias),
                get_static_shape(x)[0],
            )
        results = run_neuron(x, translation.parameters, translation.config, True, translation.feedback)
        if translation.is_membrane_before_reset:
            results = results[0], _compute_membrane_before_reset(x, results[1], translation.parameters)
        ordered = [y.transpose(0, 1) if layout in ("B,T", "B*T") else y for y in results]
        return translation.pack_result(*(fold_time(y) if layout in ("step", "B*T") else y for y in ordered))

    return forward


def _compute_membrane_before_reset(x: Tensor, stored: Tensor, parameters: NeuronParameters) -> Tensor:
    """Compute beta * v[t - 1] + gain * i from the input `x` and the `stored` membranes, which start at 0."""
    if parameters.alpha is not None:
        x = run_neuron(
            x, NeuronParameters(parameters.alpha, torch.tensor(1.0)), NeuronConfig("none", "none"), True
        )[1]
    previous = torch.cat([torch.zeros_like(stored[:1]), stored[:-1]])
    return parameters.beta * previous + (x if parameters.gain is None else parameters.gain * x)
