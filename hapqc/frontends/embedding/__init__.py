"""Moves an ARSNN embedding from a model's host prologue into its graph."""
