"""The time of one update of `train`, in float and quantisation-aware, on untrained detectors.

    python -m benchmarks.detector_step [--processor cuda] [--batch-size N]

An update includes the batch transfer, the YOLOX loss, clipping and Adam. The CPU is timed in CPU time on one
thread. A GPU is timed in wall time, with SYOLOX-S on SpikingJelly's Triton neurons as the baseline.
"""

import copy
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
import typer
from spikingjelly.activation_based import functional, neuron, surrogate

from benchmarks.networks import NetworkBuilder
from hapqc.dataset import Dataset
from hapqc.frontends import load_model
from hapqc.options import Formats, ModelOptions, Training
from hapqc.passes.stored_formats import to_canonical
from hapqc.train import LIF, SYOLOX, BoxDecoder, detection_loss, export, flatten_levels, make_lively
from hapqc.train.loop import TrainingLoop
from hapqc.train.models.syolox import STRIDES
from hapqc.train.network import Network, QuantisedNetwork, to_tensors

FORMATS = Formats(weight_bits=4, membrane_bits=6, leak="pow2")
SYOLOX_SIZE, ROUND_COUNT = (256, 320), 7


def generate_data(graph, batch_size):
    source = graph.types[graph.inputs[0].value]
    shape = (graph.steps if source.timed else 1, batch_size, *source.shape)
    counts = np.random.default_rng(0).poisson(0.2, shape).astype(np.uint8)
    boxes = np.tile(np.float32([[8, 8, 24, 24, 0], [30, 20, 20, 30, 1]]), (batch_size, 1, 1))
    return Dataset({graph.inputs[0].value: counts}, {"boxes": boxes})


def build_wide_detector():
    """Return six spiking convolutions of 3.3 M weights on 64x64 inputs."""
    builder = NetworkBuilder(steps=3)
    x = builder.add_input((2, 64, 64), "uint4")
    for width, stride in ((32, 2), (64, 2), (256, 2), (384, 2), (384, 1), (256, 1)):
        x = builder.add_neuron(
            builder.add_conv(x, width, (3, 3), bias=0.1, stride=(stride,) * 2, pads=(1,) * 4)
        )
    return builder.build_graph(builder.add_conv(x, 7, bias=0.1))


def build_syolox():
    """Return SYOLOX-S as a torch module and as a graph."""
    example = torch.from_numpy(np.random.default_rng(0).poisson(0.2, (1, 2, *SYOLOX_SIZE))).float()
    make_lively(model := SYOLOX().eval(), example)
    with tempfile.TemporaryDirectory() as directory:
        export(model, example, path := Path(directory, "syolox.onnx"), "uint4")
        return model, to_canonical(load_model(path, ModelOptions()))


def build_hapqc_steps(graph, data, device):
    """Return a function that makes one update, for each way of training `graph`."""
    training = Training(updates=10**6, batch_size=len(data))
    calibration, normalised = data.select_spaced_samples(2), Network(graph).to(device)
    normalised.add_batch_norm(to_tensors(calibration.inputs, device))
    runs = {
        "float": (Network(graph), training),
        "QAT": (QuantisedNetwork(graph, FORMATS, calibration.to_float_inputs()), training),
    }
    if device == "cuda":
        runs["float, batch norm"] = normalised, training
        runs["float, full precision"] = Network(graph), replace(training, precision="full")
    return {
        name: TrainingLoop(network.to(device), data, options, None, None).run_updates(0).__next__
        for name, (network, options) in runs.items()
    }


def build_spikingjelly_step(model, data, uses_bfloat16, memory_format):
    model = copy.deepcopy(model).train()
    for unit in model.modules():
        if isinstance(lif := getattr(unit, "act", None), LIF):
            options = {"surrogate_function": surrogate.ATan(), "detach_reset": True, "step_mode": "m"}
            unit.act = neuron.LIFNode(2.0, False, lif.threshold.item(), None, **options)
    model.to("cuda", memory_format=memory_format)
    optimiser = torch.optim.Adam(model.parameters(), 1e-6, fused=True)
    (frames,), anchors = data.inputs.values(), BoxDecoder(SYOLOX_SIZE, STRIDES).anchors.cuda()

    def run_step():
        functional.reset_net(model)
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, uses_bfloat16):
            maps = model(torch.from_numpy(frames[0]).cuda().float())
        boxes = torch.from_numpy(data.targets["boxes"]).cuda()
        (loss := detection_loss(flatten_levels(maps).float(), boxes, anchors)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        return loss.item()

    return run_step


def measure_milliseconds(steps, device):
    """Return the median time of each of `steps`, which alternate."""
    read_clock, repeat_count = (time.perf_counter, 5) if device == "cuda" else (time.process_time, 1)
    times = {name: [] for name in steps}
    for _, (name, run_step) in product(range(ROUND_COUNT), steps.items()):
        start = read_clock()
        for _ in range(repeat_count):
            run_step()
        if device == "cuda":
            torch.cuda.synchronize()
        times[name].append(1000 * (read_clock() - start) / repeat_count)
    return {name: np.median(values[1:]) for name, values in times.items()}


def main(processor: str = "cpu", batch_size: int = 16, syolox_batch_size: int = 2):
    torch.set_num_threads(1)
    model, syolox = build_syolox()
    for title, graph, size in (
        ("wide detector", build_wide_detector(), batch_size),
        ("SYOLOX-S", syolox, batch_size if processor == "cuda" else syolox_batch_size),
    ):
        steps = build_hapqc_steps(graph, data := generate_data(graph, size), processor)
        if processor == "cuda" and graph is syolox:
            build_baseline = partial(build_spikingjelly_step, model, data)
            for uses_bfloat16, layout in product(
                (False, True), (torch.contiguous_format, torch.channels_last)
            ):
                name = f"SpikingJelly, batch norm, {'bfloat16' if uses_bfloat16 else 'TF32'}, {layout}"
                steps[name] = build_baseline(uses_bfloat16, layout)
        weight_count = sum(layer.weight.numel() for layer in Network(graph).layers.values())
        print(f"{title}, {weight_count / 1e6:.1f} M weights, batch {size}")
        times = measure_milliseconds(steps, processor)
        for name, milliseconds in times.items():
            print(f"  {name}: {milliseconds:.1f} ms ({milliseconds / times['float']:.2f}x)", flush=True)


if __name__ == "__main__":
    typer.run(main)
