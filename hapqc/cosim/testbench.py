"""The input and output files of a build directory's testbench."""

import errno
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hapqc.backends.memory.images import build_load_image, format_hex_rows
from hapqc.cosim.words import from_hex, from_octets, to_bits
from hapqc.ir import Array
from hapqc.support.errors import InputError
from hapqc.support.integers import ceil_div


class Testbench:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            self.streams: dict[str, Any] = json.loads((directory / "sim/streams.json").read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{directory / 'sim/streams.json'} cannot be read ({error}); compile the model again"
            ) from error
        self.is_time_innermost: bool = self.streams["time_innermost"]

    @property
    def recorded_bytes(self) -> int:
        """The size of all probe recordings per sample."""
        return sum(probe["words"] * self._count_word_bytes(probe) for probe in self.streams["probes"])

    def write_vectors(
        self, work_directory: Path, values: Mapping[str, Array], sides: tuple[str, ...] = ("inputs",)
    ) -> None:
        """Write `values`, integers by op name, for the ports on `sides`, and any loaded weights."""
        for port in (port for side in sides for port in self.streams[side]):
            words = to_bits(values[port["value"]], port, self.is_time_innermost)
            (work_directory / f"{port['prefix']}.hex").write_bytes(format_hex_rows(words))
        if self.streams["loaded"]:
            try:
                image = build_load_image(
                    [
                        ((self.directory / "rtl" / name).read_bytes(), width)
                        for name, width in self.streams["loaded"]
                    ]
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"a .mem file in {self.directory} is damaged ({error}); compile the model again"
                ) from error
            (work_directory / "w_axis.hex").write_text(
                np.frombuffer(image, "<u4").astype(">u4").tobytes().hex("\n", 4) + "\n"
            )

    def check_recordings(self, work_directory: Path, sample_count: int) -> None:
        """Raise OSError if a file in `work` is truncated: Verilog's $fwrite ignores a full disk."""
        sizes = {
            f"probe{index}.bin": probe["words"] * self._count_word_bytes(probe)
            for index, probe in enumerate(self.streams["probes"])
        }
        for port in self.streams["outputs"]:
            sizes[f"{port['prefix']}.out"] = port["words"] * (
                2 * ceil_div(port["lanes"] * port["bits"], 8) + 1
            )
        for name, size in sizes.items():
            if (actual := (work_directory / name).stat().st_size) < size * sample_count:
                raise OSError(errno.ENOSPC, f"{name} has only {actual:,} of {size * sample_count:,} bytes")

    def read_outputs(self, work_directory: Path) -> dict[str, Array]:
        return {
            port["value"]: from_hex(
                (work_directory / f"{port['prefix']}.out").read_text("ascii"), port, self.is_time_innermost
            )
            for port in self.streams["outputs"]
        }

    def read_probe(self, work_directory: Path, index: int) -> Array:
        probe = self.streams["probes"][index]
        words = np.fromfile(work_directory / f"probe{index}.bin", np.uint8).reshape(
            -1, self._count_word_bytes(probe)
        )
        is_reordered = probe["value"] in self.streams.get("outermost_ops", ())
        values = from_octets(words, probe, self.is_time_innermost and not is_reordered)
        return values if probe["bias"] is None else values + np.reshape(probe["bias"], (-1, 1, 1))

    @staticmethod
    def _count_word_bytes(probe: Mapping[str, Any]) -> int:
        return 4 * ceil_div(probe["lanes"] * probe["bits"], 32)
