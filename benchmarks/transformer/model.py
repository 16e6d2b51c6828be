"""A two-block spiking transformer for N-MNIST. Tensors are [T, B, C, H, W]."""

from torch import nn

from hapqc.train import LIF, EachStep


def build_neuron():
    return LIF(beta=0.5, threshold=1.0, reset="value")


def build_spiking_conv(input_channels, output_channels, kernel=1, stride=1, padding=0):
    conv = nn.Conv2d(input_channels, output_channels, kernel, stride, padding, bias=False)
    return nn.Sequential(EachStep(conv, nn.BatchNorm2d(output_channels)), build_neuron())


class Block(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.head_count = head_count
        self.query, self.key, self.value, self.output = (build_spiking_conv(width, width) for _ in range(4))
        self.neuron = build_neuron()
        self.mlp = nn.Sequential(build_spiking_conv(width, 2 * width), build_spiking_conv(2 * width, width))

    def forward(self, x):
        query, key, value = (
            layer(x).reshape(*x.shape[:2], self.head_count, -1, x.shape[3] * x.shape[4]).transpose(3, 4)
            for layer in (self.query, self.key, self.value)
        )
        attended = (query @ key.transpose(3, 4) / 4) @ value
        x = x + self.output(self.neuron(attended.transpose(3, 4).reshape(x.shape)))
        return x + self.mlp(x)


class Transformer(nn.Module):
    """Maps frames of 2 x 34 x 34 event counts to 10 logits, through 16 tokens of `width` channels."""

    def __init__(self, width=48, head_count=3):
        super().__init__()
        self.stem = nn.Sequential(
            build_spiking_conv(2, 16, 4, 2),
            build_spiking_conv(16, 32, 4, 2, 1),
            build_spiking_conv(32, width, 4, 2, 1),
        )
        self.position = build_spiking_conv(width, width, 3, 1, 1)
        self.blocks = nn.Sequential(Block(width, head_count), Block(width, head_count))
        self.head = nn.Linear(width, 10)

    def forward(self, frames):
        x = self.stem(frames)
        return self.head(self.blocks(x + self.position(x)).mean((3, 4)).mean(0))
