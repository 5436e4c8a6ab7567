"""Every kernel that is compiled, with the constants and the launch settings that it is compiled for."""

import inspect
from dataclasses import dataclass
from typing import Any

from . import attention, gate, norm, rotate, sampling, softmax
from .parameters import Parameter

HEAD_SIZES = (64, 128, 256)
# These must agree with the grids and the tiles that model/src/ops makes. The replay fails if they do not.
LOGITS_PER_BLOCK = 4096
MOST_BLOCKS = 128
PREFILL_ROWS = 64
DECODE_ROWS = 16
MOST_SPLITS = 32


@dataclass(frozen=True)
class Variant:
    kernel: Any
    constants: dict[str, int]
    warps: int
    # How many iterations of a loop have their loads in flight at once.
    stages: int = 1

    def parameters(self) -> dict[str, type[Parameter]]:
        """What a launch passes, in order."""
        annotations = inspect.get_annotations(self.kernel.fn)
        return {name: annotations[name] for name in self.kernel.arg_names if name not in self.constants}


def attention_variants(dim: int) -> dict[str, Variant]:
    # With large heads, wider blocks of keys or fewer threads would spill registers.
    prefill = {"ROWS": PREFILL_ROWS, "DIM": dim, "KEYS": 64 if dim == 64 else 32}
    prefill_warps = 8 if dim == 256 else 4
    decode = {"ROWS": DECODE_ROWS, "DIM": dim, "KEYS": 32 if dim == 256 else 64}
    return {
        f"rotate_and_store_{dim}": Variant(rotate.rotate_and_store, {"DIM": dim, "HEADS": 8}, warps=4),
        f"attend_prefill_{dim}": Variant(attention.attend_prefill, prefill, warps=prefill_warps, stages=3),
        f"attend_decode_{dim}": Variant(attention.attend_decode, decode, warps=4, stages=3),
        f"join_splits_{dim}": Variant(attention.join_splits, {"DIM": dim, "SPLITS": MOST_SPLITS}, warps=4),
    }


def gate_variants(activation: str) -> dict[str, Variant]:
    constants = {"GELU": activation == "gelu", "BLOCK": 1024}
    return {
        f"gate_{activation}": Variant(gate.gate, constants, warps=4),
        f"gate_backward_{activation}": Variant(gate.gate_backward, constants, warps=4),
    }


def all_variants() -> dict[str, Variant]:
    variants = {
        "norm": Variant(norm.norm, {"BLOCK": 2048}, warps=8),
        "add_norm": Variant(norm.add_norm, {"BLOCK": 2048}, warps=8),
        "norm_backward": Variant(norm.norm_backward, {"BLOCK": 2048}, warps=8),
        "norm_weight_backward": Variant(norm.norm_weight_backward, {"ROWS": 32, "COLUMNS": 128}, warps=4),
        "summarize_blocks": Variant(softmax.summarize_blocks, {"BLOCK": LOGITS_PER_BLOCK}, warps=8),
        "score": Variant(softmax.score, {"BLOCKS": MOST_BLOCKS}, warps=1),
        "score_backward": Variant(softmax.score_backward, {"BLOCK": LOGITS_PER_BLOCK}, warps=8),
        "draw": Variant(sampling.draw, {"BLOCK": LOGITS_PER_BLOCK, "BLOCKS": MOST_BLOCKS}, warps=8),
        "keep_nucleus": Variant(sampling.keep_nucleus, {"BLOCK": LOGITS_PER_BLOCK}, warps=16),
    }
    for activation in ("silu", "gelu"):
        variants |= gate_variants(activation)
    for dim in HEAD_SIZES:
        variants |= attention_variants(dim)
    return variants
