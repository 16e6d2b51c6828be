"""Imports and saves the ops that work across steps: delay lines, and affine maps along time."""
