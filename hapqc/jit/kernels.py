"""Compiles Numba kernels, and stores them in hapqc's cache instead of the install directory."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching, config

from hapqc.support.files import get_cache_directory


class _KernelCache(caching.FunctionCache):
    """Treats a corrupt entry as a miss, and a full disk as no cache."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except OSError, EOFError, pickle.UnpicklingError:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, data)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function, **options)`, cached on disk if hapqc's cache is writable."""
    options["no_cfunc_wrapper"] = True  # no C code calls a kernel
    kernel: Any = numba.njit(**options)(function)
    settings = vars(config)
    previous = {key: settings[key] for key in ("CACHE_DIR", "CACHE_LOCATOR_CLASSES")}
    with suppress(RuntimeError):  # raised for an unwritable or unknown cache directory
        try:
            settings["CACHE_DIR"] = str(get_cache_directory() / "kernels")
            settings["CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
            kernel._cache = _KernelCache(function)
        finally:
            settings.update(previous)
    return kernel
