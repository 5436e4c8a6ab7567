"""The MLP's gate, activation(gate) * up, and its gradient. A row holds the gate's values and then those of up."""

import triton
import triton.language as tl

from .parameters import Bf16Pointer, RowWidth

# The tanh form of GELU is x * sigmoid(GELU_SCALE * (x + GELU_CUBIC * x^3)). SiLU is x * sigmoid(x).
GELU_SCALE = tl.constexpr(1.5957691216057308)
GELU_CUBIC = tl.constexpr(0.044715)


@triton.jit
def sigmoid_factor(gate: tl.tensor, GELU: tl.constexpr) -> tl.tensor:
    argument = gate
    if GELU:
        argument = GELU_SCALE * (gate + GELU_CUBIC * gate * gate * gate)
    return tl.sigmoid(argument)


@triton.jit
def gate(gate_up: Bf16Pointer, gated: Bf16Pointer, width: RowWidth, GELU: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Grid: (rows, blocks of columns)."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    gate_cells = 2 * row * width + columns

    gate_values = tl.load(gate_up + gate_cells, inside, 0).to(tl.float32)
    up_values = tl.load(gate_up + gate_cells + width, inside, 0).to(tl.float32)
    tl.store(gated + row * width + columns, gate_values * sigmoid_factor(gate_values, GELU) * up_values, inside)


@triton.jit
def gate_backward(
    gate_up: Bf16Pointer,
    upstream: Bf16Pointer,
    gradient: Bf16Pointer,
    width: RowWidth,
    GELU: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Grid: (rows, blocks of columns)."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    gate_cells = 2 * row * width + columns

    gate_values = tl.load(gate_up + gate_cells, inside, 0).to(tl.float32)
    up_values = tl.load(gate_up + gate_cells + width, inside, 0).to(tl.float32)
    upstream_values = tl.load(upstream + row * width + columns, inside, 0).to(tl.float32)

    factor = sigmoid_factor(gate_values, GELU)
    factor_slope = factor * (1 - factor)
    if GELU:
        factor_slope *= GELU_SCALE * (1 + 3 * GELU_CUBIC * gate_values * gate_values)
    activation_slope = factor + gate_values * factor_slope
    tl.store(gradient + gate_cells, upstream_values * up_values * activation_slope, inside)
    tl.store(gradient + gate_cells + width, upstream_values * gate_values * factor, inside)
