"""Shared engines that run the layers in turn, with weights, activations and state in external memory."""
