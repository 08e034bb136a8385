"""Spares Triton's interpreter two chores that take most of its time and change no result."""

from dataclasses import replace
from functools import cache

from triton.runtime import interpreter

from informer_fast.kernels.layers.triton.launch import KERNELS as LAYER_KERNELS
from informer_fast.kernels.triton.launch import KERNELS


@cache
def speed_up():
    # It widens every integer operation to test for overflow, but reports one only in debug mode.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    # It patches triton.language at each call of a device function; once a launch is enough.
    patch, patched_modules = interpreter._patch_lang, set()
    kernels = {*(kernel.__name__ for kernel in KERNELS), *LAYER_KERNELS}

    def patch_once_a_launch(fn):
        if fn.__name__ in kernels:
            patched_modules.clear()
        if fn.__module__ in patched_modules:
            return None
        patched_modules.add(fn.__module__)
        return patch(fn)

    interpreter._patch_lang = patch_once_a_launch
