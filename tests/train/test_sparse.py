import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, pad

from hapqc import ir
from hapqc.train.buffers import acquire_buffer
from hapqc.train.sparse import convolve_events, is_event_kernel_faster, winograd


@pytest.fixture
def single_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def generate_layer(rng):
    """Generate a layer whose kernel spans two strides, so that few scatter kernels are compiled."""
    stride = rng.integers(1, 4, 2)
    kernel = stride + rng.integers(1, stride + 1)
    input_channels, output_channels = rng.choice([1, 3, 16, 32, 48]), rng.choice([5, 16, 24, 48])
    weight = rng.integers(-8, 8, (output_channels, input_channels, *kernel)).astype(np.float32)
    bias = rng.integers(-8, 8, output_channels).astype(np.float32)
    pads = tuple(rng.integers(0, 4, 4).tolist())
    shape = (3, input_channels, *(kernel + rng.integers(0, 8, 2)))
    x = torch.tensor(rng.integers(-3, 4, shape) * (rng.random(shape) < 0.3), dtype=torch.float32)
    layout = torch.channels_last if rng.integers(2) else torch.contiguous_format
    return ir.Conv("layer", ("x",), weight, bias, tuple(stride.tolist()), pads), x.to(memory_format=layout)


@pytest.mark.parametrize("seed", range(60))
def test_convolve_events_matches_torch_values_and_gradients(seed, single_thread):
    rng = np.random.default_rng(seed)
    op, x = generate_layer(rng)
    leaves = x, weight, bias = (
        x.requires_grad_(),
        *(torch.tensor(a, requires_grad=True) for a in (op.weight, op.bias)),
    )
    top, left, bottom, right = op.pads
    expected = conv2d(pad(x, (left, right, top, bottom)), weight, bias, op.stride)
    actual = convolve_events(op, x, weight, bias)
    grad = torch.tensor(rng.integers(-3, 4, expected.shape), dtype=torch.float32)
    assert torch.equal(actual, expected)
    for actual_grad, expected_grad in zip(
        *(torch.autograd.grad(y, leaves, grad) for y in (actual, expected)), strict=True
    ):
        assert torch.equal(actual_grad, expected_grad)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_input_gradient_matches_torch(seed, single_thread):
    rng = np.random.default_rng(seed)
    window = ir.Window((3, 3), pads=tuple(rng.integers(0, 3, 4).tolist()))
    shape = rng.integers(4, 30), rng.choice([32, 48]), *rng.integers(6, 14, 2)
    x = torch.zeros(shape, requires_grad=True)
    weight = torch.tensor(rng.normal(size=(rng.choice([16, 48]), shape[1], 3, 3)), dtype=torch.float32)
    top, left, bottom, right = window.pads
    y = conv2d(pad(x, (left, right, top, bottom)), weight)
    grad = rng.normal(size=y.movedim(1, 3).shape).astype(np.float32)
    assert winograd.is_winograd_faster(window, x.shape)
    (expected,) = torch.autograd.grad(y, x, torch.from_numpy(grad).movedim(3, 1))
    actual = winograd.compute_input_gradient(window, x.shape, weight, grad)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.std().item())


def test_event_kernel_is_selected_only_for_large_sparse_inputs(single_thread):
    op = ir.Conv("layer", ("x",), np.ones((32, 32, 3, 3), np.float32), np.zeros(32, np.float32))
    noise = torch.rand(32, 32, 16, 16, generator=torch.Generator().manual_seed(0))
    assert is_event_kernel_faster(op, (noise < 0.1).float())
    assert not is_event_kernel_faster(op, (noise < 0.5).float())
    assert not is_event_kernel_faster(op, (noise[:1] < 0.1).float())


def test_acquire_buffer_reuses_only_unreferenced_memory():
    array = acquire_buffer(3, 50_001)
    address, view = array.ctypes.data, torch.from_numpy(array.T)[1:]
    del array
    other = acquire_buffer(3, 50_001)
    assert other.ctypes.data != address
    del view
    assert acquire_buffer(50_001, 3).ctypes.data == address
