"""Drawing a token from each row of logits, and cutting a row down to its top-p nucleus first."""

import triton
import triton.language as tl

from .parameters import F32Pointer, Float, Int, IntPointer
from .softmax import LOWEST, load_scaled, load_summaries

# A weight is at most 1, whose bits as an integer are below 2^30. Each pass of the search finds three of those 30 bits.
SEARCH_PASSES = tl.constexpr(10)
BITS_PER_PASS = tl.constexpr(3)
CANDIDATES = tl.constexpr(8)


@triton.jit
def pick(weights: tl.tensor, target: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The entry in which the running sum of the weights passes `target`, and the sum of those before it.

    An entry of weight 0 is never picked, even when rounding puts the target outside the sum.
    """
    entries = tl.arange(0, SIZE)
    sums_before = tl.cumsum(weights, 0) - weights
    first_possible = tl.min(tl.where(weights > 0, entries, SIZE - 1))
    picked = tl.max(tl.where((weights > 0) & (sums_before <= target), entries, first_possible))
    return picked, tl.sum(tl.where(entries == picked, sums_before, 0.0))


@triton.jit
def draw(
    logits: F32Pointer,
    temperatures: F32Pointer,
    uniforms: F32Pointer,
    summaries: F32Pointer,
    tokens: IntPointer,
    logprobs: F32Pointer,
    log_totals: F32Pointer,
    vocabulary: Int,
    block_count: Int,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """Inverts each row's cumulative distribution at its uniform number: first to a block, then within it. Grid: (rows).

    A temperature of 0 takes the likeliest token. Logits that are not finite give a log-probability of NaN.
    """
    row = tl.program_id(0).to(tl.int64)
    temperature = tl.load(temperatures + row)
    largest, sums, _ = load_summaries(summaries, block_count, BLOCKS)
    row_largest = tl.max(largest)
    block_weights = sums * tl.exp(largest - row_largest)
    total = tl.sum(block_weights)
    target = tl.load(uniforms + row) * total

    block, weight_before = pick(block_weights, target, BLOCKS)
    block = tl.where(temperature > 0, block, tl.argmax(largest, 0))
    offsets = tl.arange(0, BLOCK)
    scaled = load_scaled(logits + row * vocabulary, block * BLOCK + offsets, vocabulary, temperature) - row_largest
    offset, _weight_before = pick(tl.exp(scaled), target - weight_before, BLOCK)
    offset = tl.where(temperature > 0, offset, tl.argmax(scaled, 0))

    tl.store(tokens + row, block * BLOCK + offset)
    tl.store(logprobs + row, tl.sum(tl.where(offsets == offset, scaled, 0.0)) - tl.log(total))
    tl.store(log_totals + row, row_largest + tl.log(total))


@triton.jit
def load_weights(
    row_logits: F32Pointer, tokens: tl.tensor, vocabulary: Int, temperature: tl.tensor, largest: tl.tensor
) -> tl.tensor:
    """Probabilities relative to that of the likeliest token."""
    return tl.exp(load_scaled(row_logits, tokens, vocabulary, temperature) - largest)


@triton.jit
def find_largest(row_logits: F32Pointer, vocabulary: Int, temperature: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    largest = tl.full([BLOCK], LOWEST, tl.float32)
    for start in range(0, vocabulary, BLOCK):
        largest = tl.maximum(largest, load_scaled(row_logits, start + tl.arange(0, BLOCK), vocabulary, temperature))
    return tl.max(largest)


@triton.jit
def find_cutoff(
    row_logits: F32Pointer,
    vocabulary: Int,
    temperature: tl.tensor,
    largest: tl.tensor,
    top_p: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The highest weight such that the tokens with at least that weight hold top_p of the total.

    Positive floats are ordered as their bits are, so a search over the bits finds it exactly, with no sort.
    """
    cutoff_bits = tl.full([], 0, tl.int32)
    total = tl.full([], 0, tl.float32)
    for search_pass in range(SEARCH_PASSES):
        shift = BITS_PER_PASS * (SEARCH_PASSES - 1 - search_pass)
        candidate_bits = cutoff_bits + (tl.arange(0, CANDIDATES) << shift)
        candidates = candidate_bits.to(tl.float32, bitcast=True)
        sums = tl.zeros([CANDIDATES, BLOCK], tl.float32)
        for start in range(0, vocabulary, BLOCK):
            weights = load_weights(row_logits, start + tl.arange(0, BLOCK), vocabulary, temperature, largest)[None, :]
            sums += tl.where(weights >= candidates[:, None], weights, 0.0)
        held = tl.sum(sums, 1)
        # The first candidate of the first pass is 0, which every token reaches.
        total = tl.maximum(total, tl.max(held))
        cutoff_bits = tl.max(tl.where(held >= top_p * total, candidate_bits, cutoff_bits))
    return cutoff_bits.to(tl.float32, bitcast=True)


@triton.jit
def keep_nucleus(
    logits: F32Pointer,
    temperatures: F32Pointer,
    rows: IntPointer,
    top_ps: F32Pointer,
    nuclei: IntPointer,
    vocabulary: Int,
    word_count: Int,
    barred: Float,
    BLOCK: tl.constexpr,
) -> None:
    """In each of `rows`, sets the logits outside the nucleus to `barred`, and reports the nucleus. Grid: (len(rows)).

    A report is the nucleus's size and then `word_count` words. They list its tokens if it fits. Otherwise they are a
    mask, with a bit for each token of the vocabulary.
    """
    index = tl.program_id(0).to(tl.int64)
    row = tl.load(rows + index).to(tl.int64)
    row_logits = logits + row * vocabulary
    temperature = tl.load(temperatures + row)
    largest = find_largest(row_logits, vocabulary, temperature, BLOCK)
    cutoff = find_cutoff(row_logits, vocabulary, temperature, largest, tl.load(top_ps + index), BLOCK)

    report = nuclei + index * (1 + word_count)
    words = report + 1
    size = tl.full([], 0, tl.int32)
    for start in range(0, vocabulary, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        # NaN is below nothing, so it stays, and the draw reports it.
        is_below = load_weights(row_logits, tokens, vocabulary, temperature, largest) < cutoff
        tl.store(row_logits + tokens, barred, is_below & (tokens < vocabulary))
        is_kept = ~is_below & (tokens < vocabulary)
        places = size + tl.cumsum(is_kept.to(tl.int32), 0) - 1
        tl.store(words + places, tokens, is_kept & (places < word_count))
        size += tl.sum(is_kept.to(tl.int32))
    tl.store(report, size)

    # The mask is made from logits, and written over words, that other threads stored.
    tl.debug_barrier()
    if size > word_count:
        bits = tl.arange(0, 32)[None, :]
        for first_word in range(0, word_count, BLOCK // 32):
            own_words = first_word + tl.arange(0, BLOCK // 32)
            word_tokens = own_words[:, None] * 32 + bits
            is_set = tl.load(row_logits + word_tokens, word_tokens < vocabulary, barred) != barred
            tl.store(words + own_words, tl.sum(is_set.to(tl.int32) << bits, 1), own_words < word_count)
