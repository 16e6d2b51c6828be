"""Products of two signals, in the forms in which published models write them."""

import numpy as np
import pytest

from benchmarks.onnx_builder import Net, assert_matches_onnxruntime, load_file
from hapqc import ir
from hapqc.support.errors import InputError

T, B, C, H, W = 3, 2, 6, 2, 4
HEAD_COUNT, HEAD_SIZE = 2, 3
ATTENTION_OPS = ["OuterProductSum", "MatrixVectorProduct"]
_TRANSPARENT_OPS = (ir.Input, ir.Conv, ir.Neuron, ir.Affine)


class SpikingNet(Net):
    def __init__(self, shape=(T, B, C, H, W)):
        super().__init__(x=shape)

    def load_verified_graph(self, directory, output):
        return assert_matches_onnxruntime(self.save_model(directory, output), self.inputs)

    def add_conv(self, x):
        y = self("Conv", self("Reshape", x, [T * B, C, H, W]), self.create_weights(C, C, 1, 1))
        return self("Reshape", y, [T, B, C, H, W])

    def add_spikes(self):
        return self.add_lif(self.add_conv("x"), threshold=0.5)

    def add_heads(self):
        """Add spikes of [T, B, head, token, channel]."""
        return self.transpose_matrices(
            self("Reshape", self.add_spikes(), [T, B, HEAD_COUNT, HEAD_SIZE, H * W])
        )

    def transpose_matrices(self, x):
        return self("Transpose", x, perm=[0, 1, 2, 4, 3])

    def multiply_transposed(self, a, b):
        return self("MatMul", self.transpose_matrices(a), b)

    def add_scores(self, a, b):
        return self("MatMul", a, self.transpose_matrices(b))


def add_scores_first(net, q, k, v):
    return net("MatMul", net("Mul", net.add_scores(q, k), 0.25), v)


def add_transposed_scores(net, q, k, v):
    return net.multiply_transposed(net("Div", net.add_scores(k, q), 4.0), v)


def add_values_first(net, q, k, v):
    return net("Mul", net("MatMul", q, net.multiply_transposed(k, v)), 0.25)


def add_channels_first(net, q, k, v):
    return net.transpose_matrices(net.add_scores(net("Mul", net.multiply_transposed(v, k), 0.25), q))


def add_spiking_matrix(net, q, k, v):
    return net("MatMul", q, net.add_lif(net.multiply_transposed(k, v), threshold=2.0))


def add_spiking_scores(net, q, k, v):
    return net("MatMul", net.add_lif(net.add_scores(q, k), threshold=1.5), v)


def add_channel_mask(net, q, k, v):
    return net("Mul", q, net.add_lif(net("ReduceSum", net("Mul", k, v), [3]), threshold=2.5))


def add_token_mask(net, q, k, v):
    return net("Mul", net.add_lif(net("ReduceSum", q, [4]), threshold=2.0), k)


def list_structural_ops(graph):
    return [type(op).__name__ for op in graph.ops if not isinstance(op, _TRANSPARENT_OPS)]


@pytest.mark.parametrize(
    ("add_attention", "expected_ops"),
    [
        (add_scores_first, ATTENTION_OPS),
        (add_transposed_scores, ATTENTION_OPS),
        (add_values_first, ATTENTION_OPS),
        (add_channels_first, ATTENTION_OPS),
        (add_spiking_matrix, ATTENTION_OPS),
        (add_spiking_scores, ["Flatten", "Select", "MatrixVectorProduct", "Flatten", "MatrixVectorProduct"]),
        (add_channel_mask, ["Multiply", "Pool", "Upsample", "Multiply"]),
        (add_token_mask, ["Select", "Multiply"]),
    ],
)
def test_attention_forms_match_onnxruntime(add_attention, expected_ops, tmp_path):
    net = SpikingNet()
    attended = add_attention(net, net.add_heads(), net.add_heads(), net.add_heads())
    graph = net.load_verified_graph(tmp_path, net.add_conv(net.transpose_matrices(attended)))
    assert list_structural_ops(graph) == expected_ops
    assert graph.epilogue is None


def test_attention_on_token_input_matches_onnxruntime(tmp_path):
    net = SpikingNet([T, B, 5, C])
    q, k, v = (net.add_lif(net("MatMul", "x", net.create_weights(C, C))) for _ in range(3))
    attended = net("MatMul", net("MatMul", q, net("Transpose", k, perm=[0, 1, 3, 2])), v)
    graph = net.load_verified_graph(tmp_path, net("MatMul", attended, net.create_weights(C, 4)))
    assert list_structural_ops(graph) == ATTENTION_OPS


@pytest.mark.parametrize(
    ("axes", "expected_ops"),
    [([3, 4], ["Upsample"]), ([4], ["Upsample"]), ([2], ["Select"]), ([0], ["Repeat"])],
)
def test_multiply_broadcasts_sigmoid_gate(axes, expected_ops, tmp_path):
    net = SpikingNet()
    gate = net("Sigmoid", net("ReduceMean", net.add_spikes(), axes))
    gated = net.add_lif(net("Mul", gate, net.add_conv("x")), threshold=0.5)
    graph = net.load_verified_graph(tmp_path, gated)
    assert list_structural_ops(graph)[-3:] == ["Activation", *expected_ops, "Multiply"]


def test_final_product_of_sigmoids_stays_on_host(tmp_path):
    net = SpikingNet()
    spikes = net.add_spikes()
    centre, size = (net("Sigmoid", net.add_conv(spikes)) for _ in range(2))
    graph = net.load_verified_graph(tmp_path, net("Sub", centre, net("Mul", size, size)))
    assert list_structural_ops(graph) == []


def test_softmax_attention_raises_at_softmax(tmp_path):
    net = SpikingNet()
    weights = net("Softmax", net.add_scores(net.add_heads(), net.add_heads()), name="softmax")
    y = net.add_conv(net.transpose_matrices(net("MatMul", weights, net.add_heads())))
    with pytest.raises(InputError) as caught:
        load_file(net.save_model(tmp_path, y))
    assert list(dict(caught.value.problems)) == ["softmax"]


def test_heads_merged_into_batch_are_named(tmp_path):
    net = SpikingNet()
    q, k, v = (net("Reshape", net.add_heads(), [-1, H * W, HEAD_SIZE]) for _ in range(3))
    attended = net("MatMul", q, net("MatMul", net("Transpose", k, perm=[0, 2, 1]), v, name="bmm"))
    with pytest.raises(InputError, match=r"bmm +MatMul whose heads are merged into the batch axis"):
        load_file(net.save_model(tmp_path, net.add_conv(net("Transpose", attended, perm=[0, 2, 1]))))


def test_late_neuron_across_samples_is_named(tmp_path):
    """One neuron runs along the merged time and batch axis, after two correct layers on a static input."""
    net = Net(x=[B, C])
    y = net("Tile", net("Unsqueeze", "x", [0]), [T, 1, 1])
    for _ in range(2):
        y = net("MatMul", net.add_lif(y), net.create_weights(C, C))
    y = net.add_lif(net("Reshape", y, [T * B, C]), name="merged")
    with pytest.raises(InputError, match=r"merged .*combines different samples"):
        load_file(net.save_model(tmp_path, net("MatMul", y, np.ones((C, 2)))))
