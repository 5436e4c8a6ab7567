"""Workloads on transformers alone. Its shared-prompt step is a plain loop that trains every weight."""

import copy
import json
import os
from argparse import Namespace
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from . import DECODE_PROMPT, GROUP_SIZE, GROUPS, NEW_TOKENS, decode_rates, median_seconds, parser, report


def load(arguments: Namespace) -> Any:
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[arguments.dtype]
    if arguments.shape:
        with torch.device(arguments.device):
            return AutoModelForCausalLM.from_config(
                AutoConfig.for_model(**json.loads(arguments.shape)), dtype=dtype
            ).eval()
    return AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(arguments.device)


def tokens(model: Any, rows: int, length: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (rows, length), device=model.device)


def generate(model: Any, prompts: torch.Tensor) -> torch.Tensor:
    lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
    return model.generate(
        prompts, attention_mask=torch.ones_like(prompts), do_sample=True, top_k=0, pad_token_id=0, **lengths
    )


@torch.inference_mode()
def judge(model: Any, batch: int) -> None:
    question = tokens(model, 1, 400)[0]
    aspects = tokens(model, 4, 50)
    cases = [torch.cat([question, response, aspect]) for response in tokens(model, 6, 200) for aspect in aspects]
    for some in torch.stack(cases).split(batch):
        model(some, logits_to_keep=1, use_cache=False).logits[:, -1, :3].argmax(1).tolist()


def train(model: Any, reference: Any, optimizer: Any, batch: int) -> None:
    def logprobs(model: Any, some: torch.Tensor) -> torch.Tensor:
        logits = model(some[:, :-1], logits_to_keep=NEW_TOKENS, use_cache=False).logits
        return logits.float().log_softmax(2).gather(2, some[:, -NEW_TOKENS:, None])

    for some in generate(model, tokens(model, GROUPS, 512).repeat_interleave(GROUP_SIZE, 0)).split(batch):
        with torch.no_grad():
            base = logprobs(reference, some)
        own = logprobs(model, some)
        (0.001 * ((base - own).expm1() - (base - own)) - own * torch.randn_like(own[:, :1])).mean().backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    (norm + 0).item()  # Waits for the device.


def main() -> None:
    options = parser(__doc__, ["judge", "decode", "shared-prompt"])
    options.add_argument("--shape", help="a config as JSON, for random weights in place of --model")
    options.add_argument("--device", default="cpu")
    options.add_argument("--dtype", default="f32", choices=["f32", "bf16"])
    options.add_argument("--micro-batch", type=int, default=1)
    arguments = options.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = load(arguments)
    batch = arguments.micro_batch
    if arguments.workload == "decode":
        report(decode_rates(lambda count: generate(model, tokens(model, count, DECODE_PROMPT)).tolist(), arguments))
    elif arguments.workload == "judge":
        report({"seconds_per_step": median_seconds(lambda: judge(model, batch), arguments)})
    else:
        reference = copy.deepcopy(model)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
        report({"seconds_per_step": median_seconds(lambda: train(model, reference, optimizer, batch), arguments)})


if __name__ == "__main__":
    main()
