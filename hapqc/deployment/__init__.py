"""Builds a system around a design: registers, a board, a bitstream and a host driver."""
