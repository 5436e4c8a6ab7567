"""Causal attention that reads keys and values where they lie in the KV pool.

The work is cut into tiles. A tile is some consecutive tokens of one sequence, and takes four integers of its table:
its first row in the batch, its number of tokens, where its sequence starts in `slots`, and how many keys its last token
sees. A program takes one tile and one KV head. Its rows are the tile's tokens times the query heads that share that KV
head, so that each key is read once for all of them.
"""

import triton
import triton.language as tl

from .parameters import Bf16Pointer, F32Pointer, Float, Int, IntPointer

LOG2_E = tl.constexpr(1.4426950408889634)
# Lower than any score, and finite, so that a row which has seen no key yet gives no NaN.
LOWEST = tl.constexpr(-1e30)


@triton.jit
def read_tile(tiles: IntPointer) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    tile = tiles + 4 * tl.program_id(0)
    return tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)


@triton.jit
def attend_to_range(
    query: tl.tensor,
    positions: tl.tensor,
    key_pool: Bf16Pointer,
    value_pool: Bf16Pointer,
    own_slots: IntPointer,
    first_key: tl.tensor,
    end_key: tl.tensor,
    kv_heads: Int,
    window: Int,
    scale: Float,
    ROWS: tl.constexpr,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Flash attention's running softmax over the keys at positions first_key..end_key, KEYS at a time.

    Returns each row's weighted mean of the values, and log2 of its total weight.
    """
    largest = tl.full([ROWS], LOWEST, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, DIM], tl.float32)
    for start in range(first_key, end_key, KEYS):
        key_positions = start + tl.arange(0, KEYS)
        exists = key_positions < end_key
        slots = tl.load(own_slots + key_positions, exists, 0).to(tl.int64)
        cells = (slots * kv_heads + tl.program_id(1))[:, None] * DIM + tl.arange(0, DIM)[None, :]
        # A slot that was never written may hold NaN, which a weight of 0 would not hide. So the loads are masked.
        keys = tl.load(key_pool + cells, exists[:, None], 0)
        values = tl.load(value_pool + cells, exists[:, None], 0)

        distance = positions[:, None] - key_positions[None, :]
        visible = exists[None, :] & (distance >= 0) & (distance < window)
        scores = tl.where(visible, tl.dot(query, tl.trans(keys)) * (scale * LOG2_E), float("-inf"))

        new_largest = tl.maximum(largest, tl.max(scores, 1))
        rescale = tl.exp2(largest - new_largest)
        weights = tl.exp2(scores - new_largest[:, None])
        weighted = tl.dot(weights.to(tl.bfloat16), values, weighted * rescale[:, None])
        total = total * rescale + tl.sum(weights, 1)
        largest = new_largest
    # A row that saw no key gets zeros.
    total = tl.maximum(total, 1e-30)
    return weighted / total[:, None], largest + tl.log2(total)


@triton.jit
def attend_prefill(
    queries: Bf16Pointer,
    key_pool: Bf16Pointer,
    value_pool: Bf16Pointer,
    slots: IntPointer,
    tiles: IntPointer,
    attended: Bf16Pointer,
    heads: Int,
    kv_heads: Int,
    window: Int,
    scale: Float,
    ROWS: tl.constexpr,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """For tiles of several tokens. Grid: (tiles, kv_heads)."""
    first_row, token_count, slots_start, key_count = read_tile(tiles)
    group = heads // kv_heads
    token = tl.arange(0, ROWS) // group
    head = tl.program_id(1) * group + tl.arange(0, ROWS) % group
    in_use = (token < token_count)[:, None]
    cells = ((first_row + token).to(tl.int64) * heads + head)[:, None] * DIM + tl.arange(0, DIM)[None, :]

    first_position = key_count - token_count
    mean, _ = attend_to_range(
        query=tl.load(queries + cells, in_use, 0),
        positions=first_position + token,
        key_pool=key_pool,
        value_pool=value_pool,
        own_slots=slots + slots_start,
        first_key=tl.maximum(first_position + 1 - window, 0),
        end_key=key_count,
        kv_heads=kv_heads,
        window=window,
        scale=scale,
        ROWS=ROWS,
        DIM=DIM,
        KEYS=KEYS,
    )
    tl.store(attended + cells, mean, in_use)


@triton.jit
def attend_decode(
    queries: Bf16Pointer,
    key_pool: Bf16Pointer,
    value_pool: Bf16Pointer,
    slots: IntPointer,
    tiles: IntPointer,
    split_means: F32Pointer,
    split_log_totals: F32Pointer,
    heads: Int,
    kv_heads: Int,
    window: Int,
    scale: Float,
    ROWS: tl.constexpr,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """For tiles of one token. Grid: (tiles, kv_heads, splits).

    Few such tiles would leave most of a GPU idle, so each one's keys are split among several programs.
    `join_splits` finishes the work. A padding tile has no keys.
    """
    row, _token_count, slots_start, key_count = read_tile(tiles)
    group = heads // kv_heads
    head = tl.program_id(1) * group + tl.arange(0, ROWS)
    in_use = tl.arange(0, ROWS) < group
    coordinates = tl.arange(0, DIM)[None, :]

    oldest_key = tl.maximum(key_count - window, 0)
    keys_per_split = tl.cdiv(key_count - oldest_key, tl.num_programs(2) * KEYS) * KEYS
    first_key = oldest_key + tl.program_id(2) * keys_per_split
    mean, log_total = attend_to_range(
        query=tl.load(queries + (row.to(tl.int64) * heads + head)[:, None] * DIM + coordinates, in_use[:, None], 0),
        positions=tl.zeros([ROWS], tl.int32) + (key_count - 1),
        key_pool=key_pool,
        value_pool=value_pool,
        own_slots=slots + slots_start,
        first_key=first_key,
        end_key=tl.minimum(first_key + keys_per_split, key_count),
        kv_heads=kv_heads,
        window=window,
        scale=scale,
        ROWS=ROWS,
        DIM=DIM,
        KEYS=KEYS,
    )
    split = (tl.program_id(0).to(tl.int64) * heads + head) * tl.num_programs(2) + tl.program_id(2)
    tl.store(split_means + split[:, None] * DIM + coordinates, mean, in_use[:, None])
    tl.store(split_log_totals + split, log_total, in_use)


@triton.jit
def join_splits(
    split_means: F32Pointer,
    split_log_totals: F32Pointer,
    tiles: IntPointer,
    attended: Bf16Pointer,
    split_count: Int,
    DIM: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Averages what `attend_decode` found, weighting each split by its total. Grid: (tiles, heads)."""
    row = tl.load(tiles + 4 * tl.program_id(0)).to(tl.int64)
    heads = tl.num_programs(1)
    head = tl.program_id(1)
    exists = tl.arange(0, SPLITS) < split_count
    splits = (tl.program_id(0).to(tl.int64) * heads + head) * split_count + tl.arange(0, SPLITS)
    coordinates = tl.arange(0, DIM)

    log_totals = tl.load(split_log_totals + splits, exists, float("-inf"))
    weights = tl.exp2(log_totals - tl.max(log_totals))
    means = tl.load(split_means + splits[:, None] * DIM + coordinates[None, :], exists[:, None], 0)
    tl.store(attended + (row * heads + head) * DIM + coordinates, tl.sum(means * weights[:, None], 0) / tl.sum(weights))
