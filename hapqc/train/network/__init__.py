"""The trainable torch module that is built from a graph."""

from hapqc.train.device_constants import to_tensors
from hapqc.train.network.module import Network
from hapqc.train.network.quantised import QuantisedNetwork

__all__ = ["Network", "QuantisedNetwork", "to_tensors"]
