"""RMS norm: by itself, after a residual sum, and going back. Gemma adds 1 to its weights, as `weight_offset`."""

import triton
import triton.language as tl

from .parameters import Bf16Pointer, F32Pointer, Float, Int, RowWidth


@triton.jit
def load_block(row: Bf16Pointer, columns: tl.tensor, width: RowWidth) -> tl.tensor:
    return tl.load(row + columns, columns < width, 0).to(tl.float32)


@triton.jit
def write_normed(
    row: Bf16Pointer,
    weight: Bf16Pointer,
    normed: Bf16Pointer,
    width: RowWidth,
    inverse_rms: tl.tensor,
    weight_offset: Float,
    BLOCK: tl.constexpr,
) -> None:
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scale = load_block(weight, columns, width) + weight_offset
        tl.store(normed + columns, load_block(row, columns, width) * inverse_rms * scale, columns < width)


@triton.jit
def norm(
    hidden: Bf16Pointer,
    weight: Bf16Pointer,
    normed: Bf16Pointer,
    width: RowWidth,
    epsilon: Float,
    weight_offset: Float,
    BLOCK: tl.constexpr,
) -> None:
    """normed = rms_norm(hidden). Grid: (rows)."""
    row = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        values = load_block(hidden + row, start + tl.arange(0, BLOCK), width)
        squares += values * values
    inverse_rms = tl.rsqrt(tl.sum(squares) / width + epsilon)
    write_normed(hidden + row, weight, normed + row, width, inverse_rms, weight_offset, BLOCK)


@triton.jit
def add_norm(
    residual: Bf16Pointer,
    update: Bf16Pointer,
    weight: Bf16Pointer,
    normed: Bf16Pointer,
    width: RowWidth,
    epsilon: Float,
    weight_offset: Float,
    BLOCK: tl.constexpr,
) -> None:
    """residual += update, and then normed = rms_norm(residual). Grid: (rows)."""
    row = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total = load_block(residual + row, columns, width) + load_block(update + row, columns, width)
        # The learner rounds the sum before its norm, and the sampler should agree with it.
        rounded = total.to(tl.bfloat16)
        tl.store(residual + row + columns, rounded, columns < width)
        values = rounded.to(tl.float32)
        squares += values * values
    inverse_rms = tl.rsqrt(tl.sum(squares) / width + epsilon)
    # A thread may now read a part of the residual that another one wrote.
    tl.debug_barrier()
    write_normed(residual + row, weight, normed + row, width, inverse_rms, weight_offset, BLOCK)


@triton.jit
def norm_backward(
    hidden: Bf16Pointer,
    weight: Bf16Pointer,
    upstream: Bf16Pointer,
    hidden_gradient: Bf16Pointer,
    inverse_rms_of_rows: F32Pointer,
    width: RowWidth,
    epsilon: Float,
    weight_offset: Float,
    BLOCK: tl.constexpr,
) -> None:
    """The gradient of the norm's input. It also keeps each row's 1 / RMS for `norm_weight_backward`. Grid: (rows)."""
    row = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros([BLOCK], tl.float32)
    products = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = load_block(hidden + row, columns, width)
        scaled = load_block(upstream + row, columns, width) * (load_block(weight, columns, width) + weight_offset)
        squares += values * values
        products += values * scaled
    inverse_rms = tl.rsqrt(tl.sum(squares) / width + epsilon)
    tl.store(inverse_rms_of_rows + tl.program_id(0), inverse_rms)

    # Stretching a row does not change its norm, so the gradient loses its part along the row.
    along_row = tl.sum(products) / width * inverse_rms * inverse_rms
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = load_block(hidden + row, columns, width)
        scaled = load_block(upstream + row, columns, width) * (load_block(weight, columns, width) + weight_offset)
        tl.store(hidden_gradient + row + columns, inverse_rms * (scaled - values * along_row), columns < width)


@triton.jit
def norm_weight_backward(
    hidden: Bf16Pointer,
    upstream: Bf16Pointer,
    inverse_rms_of_rows: F32Pointer,
    partial_sums: F32Pointer,
    row_count: Int,
    width: RowWidth,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The gradient of the norm's weight, summed over each group of ROWS rows. Grid: (groups, blocks of columns)."""
    group = tl.program_id(0).to(tl.int64)
    rows = group * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    cells = rows[:, None] * width + columns[None, :]
    inside = (rows < row_count)[:, None] & (columns < width)[None, :]

    inverse_rms = tl.load(inverse_rms_of_rows + rows, rows < row_count, 0)
    normed = tl.load(hidden + cells, inside, 0).to(tl.float32) * inverse_rms[:, None]
    gradients = normed * tl.load(upstream + cells, inside, 0).to(tl.float32)
    tl.store(partial_sums + group * width + columns, tl.sum(gradients, 0), columns < width)
