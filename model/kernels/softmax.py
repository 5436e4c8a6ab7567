"""The softmax over the vocabulary, which is never written out: its totals, its entropy and its gradient.

A row is too long for one program, so `summarize_blocks` first reduces each block of it to three numbers.
"""

import triton
import triton.language as tl

from .parameters import Bf16Pointer, F32Pointer, Float, Int, IntPointer

# Lower than any logit, and finite, so that a probability of 0 times its logarithm is 0.
LOWEST = tl.constexpr(-1e30)


@triton.jit
def load_scaled(row_logits: F32Pointer, tokens: tl.tensor, vocabulary: Int, temperature: tl.tensor) -> tl.tensor:
    """Logits divided by the temperature. A temperature of 0, which asks for the likeliest token, counts as 1."""
    logits = tl.load(row_logits + tokens, tokens < vocabulary, 0)
    return tl.where(tokens < vocabulary, logits / tl.where(temperature > 0, temperature, 1.0), LOWEST)


@triton.jit
def summarize_blocks(
    logits: F32Pointer, temperatures: F32Pointer, summaries: F32Pointer, vocabulary: Int, BLOCK: tl.constexpr
) -> None:
    """Grid: (rows, blocks). `summaries` is [rows, blocks, 3].

    With d = each scaled logit less the block's largest, a summary is that largest, sum(exp(d)) and sum(d * exp(d)).
    """
    row = tl.program_id(0).to(tl.int64)
    tokens = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    scaled = load_scaled(logits + row * vocabulary, tokens, vocabulary, tl.load(temperatures + row))
    largest = tl.max(scaled)
    weights = tl.exp(scaled - largest)

    summary = summaries + 3 * (row * tl.num_programs(1) + tl.program_id(1))
    tl.store(summary, largest)
    tl.store(summary + 1, tl.sum(weights))
    tl.store(summary + 2, tl.sum(weights * (scaled - largest)))


@triton.jit
def load_summaries(
    summaries: F32Pointer, block_count: Int, BLOCKS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The three figures of every block of this program's row."""
    blocks = tl.arange(0, BLOCKS)
    exists = blocks < block_count
    first = summaries + 3 * (tl.program_id(0).to(tl.int64) * block_count + blocks)
    return tl.load(first, exists, LOWEST), tl.load(first + 1, exists, 0), tl.load(first + 2, exists, 0)


@triton.jit
def score(
    summaries: F32Pointer, log_totals: F32Pointer, entropies: F32Pointer, block_count: Int, BLOCKS: tl.constexpr
) -> None:
    """Each row's log-sum-exp and entropy, from its summaries. Grid: (rows)."""
    largest, sums, weighted_sums = load_summaries(summaries, block_count, BLOCKS)
    row_largest = tl.max(largest)
    log_relative_total = tl.log(tl.sum(sums * tl.exp(largest - row_largest)))
    # The log-probability of each block's likeliest token, which the block's sums are relative to.
    top_logprobs = (largest - row_largest) - log_relative_total
    entropy = -tl.sum(tl.exp(top_logprobs) * (weighted_sums + sums * top_logprobs))
    tl.store(log_totals + tl.program_id(0), row_largest + log_relative_total)
    tl.store(entropies + tl.program_id(0), entropy)


@triton.jit
def score_backward(
    logits: F32Pointer,
    log_totals: F32Pointer,
    entropies: F32Pointer,
    entropy_gradients: F32Pointer,
    target_starts: IntPointer,
    target_tokens: IntPointer,
    target_gradients: F32Pointer,
    gradient: Bf16Pointer,
    vocabulary: Int,
    temperature: Float,
    BLOCK: tl.constexpr,
) -> None:
    """The gradient of the logits, from those of each row's entropy and its targets' log-probabilities.

    Grid: (rows, blocks). Row r's targets are those from target_starts[r] to target_starts[r + 1].
    """
    row = tl.program_id(0).to(tl.int64)
    tokens = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    logprobs = load_scaled(logits + row * vocabulary, tokens, vocabulary, temperature) - tl.load(log_totals + row)
    probabilities = tl.exp(logprobs)

    total = -tl.load(entropy_gradients + row) * probabilities * (logprobs + tl.load(entropies + row))
    # For a likely target the two terms nearly cancel, so they are subtracted before anything is rounded to bf16.
    for target in range(tl.load(target_starts + row), tl.load(target_starts + row + 1)):
        one_hot = tl.where(tokens == tl.load(target_tokens + target), 1.0, 0.0)
        total += tl.load(target_gradients + target) * (one_hot - probabilities)
    tl.store(gradient + row * vocabulary + tokens, total / temperature, tokens < vocabulary)
