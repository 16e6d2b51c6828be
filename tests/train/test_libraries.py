"""`export` against the four libraries themselves."""

import onnx
import pytest
import sinabs.activation as sa
import sinabs.layers as sl
import snntorch as snn
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

from hapqc.support.errors import InputError
from hapqc.train import export
from tests.norse_import import norse, reset_subtract
from tests.train.support import assert_outputs_close, generate_spikes, import_graph, run_graph, run_onnx

STEP_COUNT = 6
HIDDEN = {"init_hidden": True}
FAST = {"tau_mem_inv": torch.tensor(400.0), "v_th": torch.tensor(0.5)}


def build_linear(inputs=8, outputs=5):
    result = nn.Linear(inputs, outputs)
    nn.init.uniform_(result.weight, -0.5, 1.2)
    return result


def run_per_step(module, x):
    return torch.stack([module(frame) for frame in x])


def run_with_state(module, x):
    state, results = None, []
    for frame in x:
        result, state = module(frame, state)
        results.append(result)
    return torch.stack(results)


def assert_export_matches(module, shape, reference, tmp_path, batch_axis=1, **options):
    """Export `module` with a batch of 2, and compare it with `reference` at a batch of 3."""
    path = tmp_path / "model.onnx"
    example, x = (generate_spikes(*shape[:batch_axis], b, *shape[batch_axis:], seed=b) for b in (2, 3))
    content = export(module, example, path, **options)
    with torch.no_grad():
        expected = reference(module.eval(), x)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    assert {"LIF", "Scan"} & {node.op_type for node in onnx.load_from_string(content).graph.node}
    assert_outputs_close(run_onnx(content, x), expected)
    assert_outputs_close(run_graph(import_graph(path), x), expected)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


SNNTORCH = {
    "Leaky": lambda **options: snn.Leaky(torch.rand(5), **options),
    "Synaptic": lambda **options: snn.Synaptic(0.5, 0.8, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.8, linear_features=5, **options),
    "RSynaptic": lambda **options: snn.RSynaptic(0.5, 0.8, V=0.3, all_to_all=False, **options),
}


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize(
    ("neuron_type", "delay"),
    # snnTorch's own RSynaptic fails without the delay.
    [
        (neuron_type, delay)
        for neuron_type in SNNTORCH
        for delay in (True, False)
        if delay or neuron_type != "RSynaptic"
    ],
)
def test_export_matches_snntorch(neuron_type, reset, delay, tmp_path):
    lif = SNNTORCH[neuron_type](threshold=2.0, reset_mechanism=reset, reset_delay=delay, **HIDDEN)
    assert_export_matches(nn.Sequential(build_linear(), lif), (STEP_COUNT, 8), run_per_step, tmp_path)


def test_export_matches_snntorch_on_static_image(tmp_path):
    module = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), snn.Leaky(0.9, 0.8, **HIDDEN), nn.Flatten()),
        *(build_linear(16), snn.Lapicque(R=4.0, C=2.0, threshold=4.0, output=True, **HIDDEN)),
    )

    def run_reference(module, x):
        return tuple(map(torch.stack, zip(*(module(x) for _ in range(STEP_COUNT)), strict=True)))

    assert_export_matches(module, (2, 6, 6), run_reference, tmp_path, batch_axis=0, steps=STEP_COUNT)


class OwnLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.lif = build_linear(), snn.Leaky(0.9, 2.0)

    def forward(self, x):
        mem, spikes = self.lif.init_leaky(), []
        for step in range(STEP_COUNT):
            spike, mem = self.lif(self.fc(x[step]), mem)
            spikes.append(spike)
        return torch.stack(spikes)


class Looped(nn.Module):
    def __init__(self, step, loop):
        super().__init__()
        self.step, self.loop = step, loop

    def forward(self, x):
        return self.loop(self.step, x)


LOOPS = {
    "snntorch": OwnLoop,
    "spikingjelly": lambda: Looped(nn.Sequential(build_linear(), neuron.LIFNode()), run_per_step),
    "norse": lambda: Looped(norse.SequentialState(build_linear(), NORSE_CELLS["LIFCell"]()), run_with_state),
}


@pytest.mark.parametrize("library", LOOPS)
def test_export_rerolls_loop_in_module(library, tmp_path):
    assert_export_matches(LOOPS[library](), (STEP_COUNT, 8), nn.Module.__call__, tmp_path)


@pytest.mark.parametrize("v_reset", [0.0, -0.25, None])
@pytest.mark.parametrize(
    "neuron_type",
    [neuron.IFNode, neuron.LIFNode, lambda **options: neuron.ParametricLIFNode(3.0, False, **options)],
    ids=["IF", "LIF", "PLIF"],
)
def test_export_matches_spikingjelly(neuron_type, v_reset, tmp_path):
    is_multi_step = v_reset != -0.25
    module = nn.Sequential(
        *(layer.Conv2d(2, 3, 3), layer.BatchNorm2d(3), neuron_type(v_threshold=0.05, v_reset=v_reset)),
        *(
            layer.MaxPool2d(2),
            layer.Flatten(),
            layer.SeqToANNContainer(build_linear(12)) if is_multi_step else build_linear(12),
            neuron_type(v_threshold=3.0 if v_reset is None else 0.3, v_reset=v_reset),
        ),
    )
    functional.set_step_mode(module, "m" if is_multi_step else "s")
    assert_export_matches(
        module, (STEP_COUNT, 2, 6, 6), nn.Sequential.__call__ if is_multi_step else run_per_step, tmp_path
    )


NORSE_CELLS = {
    "LIFCell": lambda: norse.LIFCell(norse.LIFParameters(**FAST, v_leak=torch.tensor(0.1))),
    "LIFBoxCell": lambda: norse.LIFBoxCell(norse.LIFBoxParameters(**FAST, reset_method=reset_subtract)),
    "IAFCell": lambda: norse.IAFCell(norse.IAFParameters(v_th=torch.tensor(2.0), v_reset=torch.tensor(0.25))),
    "LICell": norse.LICell,
    "LIBoxCell": norse.LIBoxCell,
    "LIFRecurrentCell": lambda: norse.LIFRecurrentCell(5, 4, norse.LIFParameters(**FAST)),
}


@pytest.mark.parametrize("neuron_type", NORSE_CELLS)
def test_export_matches_norse_cells(neuron_type, tmp_path):
    assert_export_matches(
        norse.SequentialState(build_linear(), NORSE_CELLS[neuron_type]()),
        (STEP_COUNT, 8),
        run_with_state,
        tmp_path,
    )


def test_export_matches_norse_sequences(tmp_path):
    p = norse.LIFParameters(**FAST)
    module = norse.SequentialState(norse.LIFRecurrent(8, 8, p), build_linear(), norse.LIF(p))
    assert_export_matches(module, (STEP_COUNT, 8), lambda module, x: module(x)[0], tmp_path)


SINABS = {
    "IAF": lambda: sl.IAF(min_v_mem=-1.0),
    "LIF": lambda: sl.LIF(3.0, 2.0, spike_fn=sa.SingleSpike, reset_fn=sa.MembraneReset()),
    "ExpLeak": lambda: sl.ExpLeak(3.0),
    "IAFRecurrent": lambda: sl.IAFRecurrent(nn.Linear(5, 5, bias=False)),
}


@pytest.mark.parametrize("neuron_type", SINABS)
def test_export_matches_sinabs(neuron_type, tmp_path):
    def run_reference(module, x):
        module[1].init_state_with_shape((len(x), 5))
        return module(x)

    assert_export_matches(
        nn.Sequential(build_linear(), SINABS[neuron_type]()),
        (STEP_COUNT, 8),
        run_reference,
        tmp_path,
        batch_axis=0,
    )


def test_export_removes_batch_size_of_sinabs_squeeze_layers(tmp_path):
    module = nn.Sequential(nn.Conv2d(2, 3, 3), sl.IAFSqueeze(batch_size=2, spike_threshold=0.2))
    x, path = generate_spikes(2 * STEP_COUNT, 2, 5, 5), tmp_path / "model.onnx"
    content = export(module, x, path)
    with torch.no_grad():
        expected = [module(x)[:STEP_COUNT]]
    assert_outputs_close(run_onnx(content, x[:STEP_COUNT]), expected)
    assert_outputs_close(run_graph(import_graph(path), x[:STEP_COUNT]), expected)


def test_export_ignores_stale_state(tmp_path):
    module = nn.Sequential(build_linear(), neuron.IFNode(3.0, step_mode="m"))
    module(generate_spikes(STEP_COUNT, 2, 8))
    assert_export_matches(module, (STEP_COUNT, 8), nn.Sequential.__call__, tmp_path)


def test_export_names_every_unsupported_neuron():
    module = nn.Sequential(
        snn.Alpha(0.9, 0.8, reset_mechanism="subtract"),
        neuron.QIFNode(),
        norse.IzhikevichCell(norse.tonic_spiking),
        sl.ALIF(2.0, 2.0, spike_fn=sa.MultiSpike),
        sl.IAF(spike_fn=sa.MaxSpike(2)),
        snn.Leaky(0.5),
    )
    with pytest.raises(InputError) as error:
        export(module, generate_spikes(STEP_COUNT, 2, 8))
    assert [problem.place for problem in error.value.problems] == ["0", "1", "2", "3", "4"]
    assert "QIFNode has no equivalent in the LIF op; use IFNode" in str(error.value)


def test_export_rejects_subclass_with_other_dynamics():
    class Doubled(snn.Leaky):
        def forward(self, x):
            return super().forward(2 * x)

    with pytest.raises(InputError, match="does not behave as its library class"):
        export(nn.Sequential(build_linear(), Doubled(0.5, 3.0, **HIDDEN)), generate_spikes(STEP_COUNT, 2, 8))


def test_export_rejects_state_outside_neurons():
    module = nn.Sequential(build_linear(), layer.SynapseFilter(2.0), neuron.IFNode())
    with pytest.raises(InputError, match="state kept outside the neurons"):
        export(module, generate_spikes(STEP_COUNT, 2, 8))


def test_export_rejects_example_without_time_axis():
    with pytest.raises(InputError, match="has no time axis"):
        export(nn.Sequential(build_linear(), snn.Leaky(0.5, **HIDDEN)), generate_spikes(2, 8))
