"""The training workloads on TRL's GRPOTrainer."""

import os
import random
import statistics
import tempfile
import time
from itertools import pairwise
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from . import GROUP_SIZE, GROUPS, NEW_TOKENS, parser, report

TURNS = 3
TURN_TOKENS = 32
OBSERVATION_TOKENS = 192


class Clock(TrainerCallback):
    """A step runs from the end of one to the end of the next. Its rewards are asked for when it has generated."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())

    on_step_end = on_train_begin


def main() -> None:
    options = parser(__doc__, ["shared-prompt", "search"])
    options.add_argument("--micro-batch", type=int, default=2, choices=[1, 2, 5, 10])
    options.add_argument("--continuous-batching", action="store_true")
    options.add_argument("--cache", help="such as static")
    options.add_argument("--gradient-checkpointing", action="store_true")
    arguments = options.parse_args()
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    searches = arguments.workload == "search"
    steps = arguments.warm_up + arguments.steps
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    # Each of these is one token, so a prompt's length is exact.
    words = [
        text
        for text in map(tokenizer.decode, range(1000, 9000))
        if text[0] == " " and text[1:].isalpha() and text.isascii()
    ]
    prompts = ["".join(random.choices(words, k=256 if searches else 512)) for _ in range(steps * GROUPS)]
    turn_tokens = TURN_TOKENS if searches else NEW_TOKENS
    generated: list[float] = []

    def play(prompts: list[str], trainer: Any) -> dict[str, Any]:
        """Generates each turn afresh, as TRL's own tool loop does."""
        starts = tokenizer(prompts)["input_ids"]
        rests: list[list[int]] = [[] for _ in starts]
        mask: list[int] = []
        for turn in range(TURNS):
            written = trainer._generate_single_turn([a + b for a, b in zip(starts, rests, strict=True)], None, {}, 1)[0]
            observed = OBSERVATION_TOKENS * (turn < TURNS - 1)
            rests = [
                rest + own + random.choices(range(1000, 9000), k=observed)
                for rest, own in zip(rests, written, strict=True)
            ]
            mask += [1] * TURN_TOKENS + [0] * observed
        return {"prompt_ids": starts, "completion_ids": rests, "logprobs": None, "env_mask": [mask] * len(starts)}

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        length = TURNS * TURN_TOKENS + (TURNS - 1) * OBSERVATION_TOKENS if searches else NEW_TOKENS
        if [len(each) for each in completion_ids] != [length] * GROUPS * GROUP_SIZE:
            raise ValueError(f"the peer did other work: {[len(each) for each in completion_ids]}")
        generated.append(time.perf_counter())
        return [random.random() for _ in completion_ids]

    # With an end token that is never drawn, every turn has its full length.
    never = {"eos_token_id": model.config.vocab_size}
    with tempfile.TemporaryDirectory() as scratch:
        settings = GRPOConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=False,
            max_steps=steps,
            beta=0.001,
            learning_rate=1e-6,
            num_generations=GROUP_SIZE,
            max_completion_length=turn_tokens,
            generation_kwargs=never,
            cache_implementation=arguments.cache,
            per_device_train_batch_size=arguments.micro_batch,
            gradient_accumulation_steps=GROUPS * GROUP_SIZE // arguments.micro_batch,
            gradient_checkpointing=arguments.gradient_checkpointing,
            use_transformers_continuous_batching=arguments.continuous_batching,
            transformers_continuous_batching_config={"num_blocks": 64, "max_batch_tokens": 512},
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        clock = Clock()
        adapter = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        trainer = GRPOTrainer(
            model=model,
            processing_class=tokenizer,
            reward_funcs=reward,
            args=settings,
            peft_config=adapter,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            rollout_func=play if searches else None,
            callbacks=[clock],
        )
        # TRL would still cut a turn at the tokenizer's end token, which is an ordinary one here.
        trainer.eos_token_ids = [model.config.vocab_size]
        trainer.train()
    seconds = [end - start for start, end in pairwise(clock.ends)][arguments.warm_up :]
    generating = [end - start for start, end in zip(clock.ends, generated, strict=False)][arguments.warm_up :]
    report({"seconds_per_step": statistics.median(seconds), "generation_seconds": statistics.median(generating)})


if __name__ == "__main__":
    main()
