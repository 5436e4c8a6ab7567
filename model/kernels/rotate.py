"""RoPE on a token's queries and keys, and the write of its keys and values into the KV pool."""

import triton
import triton.language as tl

from .parameters import Bf16Pointer, Float, Int, IntPointer


@triton.jit
def rotate_heads(
    source: Bf16Pointer,
    destination: Bf16Pointer,
    head_count: Int,
    cos: tl.tensor,
    sin: tl.tensor,
    norm_weight: Bf16Pointer,
    has_norm: Int,
    epsilon: Float,
    weight_offset: Float,
    scale: Float,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    """Coordinate i of a head turns together with coordinate i + DIM / 2."""
    pairs = tl.arange(0, DIM // 2)[None, :]
    for first_head in range(0, head_count, HEADS):
        heads = first_head + tl.arange(0, HEADS)[:, None]
        exists = heads < head_count
        cells = heads * DIM + pairs
        low = tl.load(source + cells, exists, 0).to(tl.float32)
        high = tl.load(source + cells + DIM // 2, exists, 0).to(tl.float32)
        if has_norm != 0:
            factor = scale * tl.rsqrt(tl.sum(low * low + high * high, 1) / DIM + epsilon)[:, None]
            low *= factor * (tl.load(norm_weight + pairs).to(tl.float32) + weight_offset)
            high *= factor * (tl.load(norm_weight + pairs + DIM // 2).to(tl.float32) + weight_offset)
        tl.store(destination + cells, low * cos - high * sin, exists)
        tl.store(destination + cells + DIM // 2, high * cos + low * sin, exists)


@triton.jit
def copy_heads(
    source: Bf16Pointer, destination: Bf16Pointer, head_count: Int, DIM: tl.constexpr, HEADS: tl.constexpr
) -> None:
    for first_head in range(0, head_count, HEADS):
        heads = first_head + tl.arange(0, HEADS)[:, None]
        cells = heads * DIM + tl.arange(0, DIM)[None, :]
        tl.store(destination + cells, tl.load(source + cells, heads < head_count), heads < head_count)


@triton.jit
def rotate_and_store(
    qkv: Bf16Pointer,
    cos_table: Bf16Pointer,
    sin_table: Bf16Pointer,
    write_slots: IntPointer,
    query_norm: Bf16Pointer,
    key_norm: Bf16Pointer,
    queries: Bf16Pointer,
    key_pool: Bf16Pointer,
    value_pool: Bf16Pointer,
    heads: Int,
    kv_heads: Int,
    has_norm: Int,
    epsilon: Float,
    weight_offset: Float,
    query_scale: Float,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    """Grid: (tokens). With `has_norm`, each head is normed first. A token whose slot is -1 stores nothing."""
    token = tl.program_id(0).to(tl.int64)
    # The second half of a table's row holds each pair's angle with its own sign.
    angles = token * DIM + DIM // 2 + tl.arange(0, DIM // 2)[None, :]
    cos = tl.load(cos_table + angles).to(tl.float32)
    sin = tl.load(sin_table + angles).to(tl.float32)

    own_queries = qkv + token * (heads + 2 * kv_heads) * DIM
    own_keys = own_queries + heads * DIM
    own_values = own_keys + kv_heads * DIM

    rotated = queries + token * heads * DIM
    rotate_heads(
        own_queries, rotated, heads, cos, sin, query_norm, has_norm, epsilon, weight_offset, query_scale, DIM, HEADS
    )
    slot = tl.load(write_slots + token).to(tl.int64)
    if slot >= 0:
        key_slot = key_pool + slot * kv_heads * DIM
        rotate_heads(
            own_keys, key_slot, kv_heads, cos, sin, key_norm, has_norm, epsilon, weight_offset, 1.0, DIM, HEADS
        )
        copy_heads(own_values, value_pool + slot * kv_heads * DIM, kv_heads, DIM, HEADS)
