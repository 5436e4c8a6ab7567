"""Runs a kernel on the CPU under Triton's interpreter, which must have been switched on before Triton was imported.

The interpreter holds bf16 values as 16-bit integers. As it comes, it rounds them wrongly and multiplies the integers.
This module mends both. It also checks every load and store, where a GPU would silently touch a neighbouring tensor.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from .variants import Variant

NUMPY_TYPES = {"bf16": np.uint16, "fp32": np.float32, "i32": np.int32}
TRITON_TYPES = {"bf16": tl.bfloat16, "fp32": tl.float32, "i32": tl.int32}


@dataclass
class Buffer:
    """A tensor's memory."""

    element_type: str
    values: np.ndarray

    def as_floats(self) -> np.ndarray:
        values = widen(self.values) if self.element_type == "bf16" else self.values
        # Unwritten memory may hold the kind of NaN that numpy warns of.
        with np.errstate(invalid="ignore"):
            return values.astype(np.float64)


def widen(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def round_to_bf16(values: np.ndarray) -> np.ndarray:
    """To the nearest value, and to the even one on a tie, as a GPU does."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32).astype(np.uint64)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def widened(handle: TensorHandle) -> TensorHandle:
    return TensorHandle(widen(handle.data), tl.float32) if handle.dtype.scalar == tl.bfloat16 else handle


class StrictBuilder(InterpreterBuilder):
    """Triton's own evaluator of a kernel's operations, with real bf16 and with bounds."""

    # The memory that the running kernel was given.
    buffers: list[Buffer]

    def cast_impl(self, source: TensorHandle, target_type: Any) -> TensorHandle:
        if target_type.scalar == tl.bfloat16:
            return TensorHandle(round_to_bf16(widened(source).data.astype(np.float32)), tl.bfloat16)
        return super().cast_impl(widened(source), target_type)

    def create_dot(self, left: TensorHandle, right: TensorHandle, *rest: Any) -> TensorHandle:
        return super().create_dot(widened(left), widened(right), *rest)

    def create_masked_load(self, pointers: TensorHandle, mask: TensorHandle, *rest: Any) -> TensorHandle:
        self.check_bounds(pointers, mask, "reads")
        return super().create_masked_load(pointers, mask, *rest)

    def create_masked_store(self, pointers: TensorHandle, values: TensorHandle, mask: TensorHandle, *rest: Any) -> None:
        self.check_bounds(pointers, mask, "writes")
        super().create_masked_store(pointers, values, mask, *rest)

    def check_bounds(self, pointers: TensorHandle, mask: TensorHandle, verb: str) -> None:
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if addresses.size == 0:
            return
        lowest = int(addresses.min())
        highest = int(addresses.max())
        for buffer in self.buffers:
            start = buffer.values.ctypes.data
            if start <= lowest and highest < start + buffer.values.nbytes:
                return
        raise IndexError(f"program {self.grid_idx} {verb} outside its tensors")


# The interpreter's one evaluator is named from many places, so it is changed where it stands.
BUILDER = interpreter.interpreter_builder
BUILDER.__class__ = StrictBuilder


def as_triton_value(argument: Buffer | np.int32 | np.float32) -> tl.tensor:
    if isinstance(argument, Buffer):
        kind = tl.pointer_type(TRITON_TYPES[argument.element_type])
        return tl.tensor(TensorHandle(np.array([argument.values.ctypes.data], np.uint64), kind), kind)
    kind = tl.int32 if isinstance(argument, np.int32) else tl.float32
    return tl.tensor(TensorHandle(np.array([argument]), kind), kind)


def launch(variant: Variant, grid: list[int], arguments: list[Buffer | np.int32 | np.float32]) -> None:
    BUILDER.buffers = [argument for argument in arguments if isinstance(argument, Buffer)]
    # Kernels let exponentials overflow and underflow on purpose.
    with np.errstate(all="ignore"):
        variant.kernel[tuple(grid)](*map(as_triton_value, arguments), **variant.constants)
