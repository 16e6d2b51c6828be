"""The command line. Each module in `commands` is one command; see `hapqc.cli.command`."""

from hapqc.cli.app import main

__all__ = ["main"]
