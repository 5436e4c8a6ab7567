"""The reference pass and one full fine-tuning update of the `episodes` workload, on transformers with Liger's kernels.

It needs a GPU. It is set up as a trainer would be for speed: bf16 compute with f32 master weights, fused AdamW, no
padding, no recomputation, and logits for the trained tokens only. Gradients add up in bf16, which costs less than
Forage's f32.
"""

import copy
from typing import Any

import torch
from liger_kernel.transformers import AutoLigerKernelForCausalLM, LigerCrossEntropyLoss

from . import GROUP_SIZE, median_seconds, report
from .episodes import PROMPT_TOKENS, TURNS, episodes_parser, model_config

KL_WEIGHT = 0.001
CLIP_RATIO = 0.2
LEARNING_RATE = 1e-6
MAX_GRAD_NORM = 1.0


def trained_positions() -> list[int]:
    """The positions in an episode of the tokens that the policy wrote. The last one ends the episode."""
    positions: list[int] = []
    start = PROMPT_TOKENS
    for turn in TURNS:
        positions.extend(range(start, start + turn.generated_tokens))
        start += turn.generated_tokens + turn.observation_tokens
    return positions


class Trainer:
    """GRPO on one batch of random episodes."""

    def __init__(self, config: Any, episodes: int, micro_batch: int, device: str) -> None:
        self.device = torch.device(device)
        with self.device:
            self.policy = AutoLigerKernelForCausalLM.from_config(config, dtype=torch.bfloat16)
        self.reference = copy.deepcopy(self.policy).eval().requires_grad_(False)
        self.master_weights = [weight.detach().float() for weight in self.policy.parameters()]
        self.optimizer = torch.optim.AdamW(self.master_weights, LEARNING_RATE, fused=True)
        # Liger's fused linear cross entropy would save memory, but at this many tokens it multiplies by the head
        # a few dozen rows at a time. One large product is faster, and its logits fit.
        self.cross_entropy = LigerCrossEntropyLoss(reduction="none")

        positions = trained_positions()
        tokens = torch.randint(config.vocab_size, (episodes, positions[-1] + 1), device=device)
        self.positions = torch.tensor(positions, device=device)
        self.trained_tokens = episodes * len(positions)
        self.micro_batches = tokens.split(micro_batch)
        self.advantages = torch.randn(episodes, 1, device=device).split(micro_batch)
        self.reference_logprobs: list[torch.Tensor] = []

    def logprobs(self, model: Any, tokens: torch.Tensor) -> torch.Tensor:
        """The log-probability of each trained token. Shape: [episodes, trained tokens]."""
        hidden = model.model(tokens, use_cache=False).last_hidden_state
        logits = model.lm_head(hidden[:, self.positions - 1].flatten(0, 1))
        targets = tokens[:, self.positions]
        return -self.cross_entropy(logits, targets.flatten()).float().view_as(targets)

    def reference_pass(self) -> None:
        with torch.no_grad():
            self.reference_logprobs = [self.logprobs(self.reference, tokens) for tokens in self.micro_batches]
        self.wait_for_device()

    def update(self) -> None:
        batch = zip(self.micro_batches, self.advantages, self.reference_logprobs, strict=True)
        for tokens, advantages, reference_logprobs in batch:
            losses = grpo_losses(self.logprobs(self.policy, tokens), reference_logprobs, advantages)
            (losses.sum() / self.trained_tokens).backward()
        self.optimizer_step()
        self.wait_for_device()

    @torch.no_grad()
    def optimizer_step(self) -> None:
        weights = list(self.policy.parameters())
        for master, weight in zip(self.master_weights, weights, strict=True):
            master.grad = weight.grad.float()
            weight.grad = None
        torch.nn.utils.clip_grad_norm_(self.master_weights, MAX_GRAD_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for master, weight in zip(self.master_weights, weights, strict=True):
            weight.copy_(master)

    def wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def grpo_losses(logprobs: torch.Tensor, reference_logprobs: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Each token's loss, for episodes that the current policy played."""
    ratio = (logprobs - logprobs.detach()).exp()
    clipped_ratio = ratio.clamp(1 - CLIP_RATIO, 1 + CLIP_RATIO)
    surrogate = torch.minimum(ratio * advantages, clipped_ratio * advantages)
    log_ratio = reference_logprobs - logprobs
    return KL_WEIGHT * (log_ratio.expm1() - log_ratio) - surrogate


def main() -> None:
    options = episodes_parser(__doc__)
    options.add_argument("--device", default="cuda")
    options.add_argument("--micro-batch", type=int, default=2, help="how many episodes go through the model at once")
    arguments = options.parse_args()
    trainer = Trainer(model_config(arguments), arguments.groups * GROUP_SIZE, arguments.micro_batch, arguments.device)
    reference_seconds = median_seconds(trainer.reference_pass, arguments)
    update_seconds = median_seconds(trainer.update, arguments)
    report({"reference_seconds": reference_seconds, "update_seconds": update_seconds})


if __name__ == "__main__":
    main()
