"""The rollouts of the `episodes` workload on vLLM, in bf16 with random weights. It needs a GPU.

vLLM keeps its defaults, which include compilation, CUDA graphs and prefix caching.
"""

import random
import tempfile
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm import LLM, SamplingParams

from . import GROUP_SIZE, median_seconds, report
from .episodes import PROMPT_TOKENS, TURNS, episodes_parser, model_config


def start_engine(config: Any, folder: str) -> Any:
    # vLLM finds a model's code by the name of its architecture, which a bare shape lacks.
    config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config.model_type]]
    config.save_pretrained(folder)
    return LLM(folder, load_format="dummy", dtype="bfloat16", skip_tokenizer_init=True, enable_prefix_caching=True)


def random_tokens(vocabulary: int, count: int) -> list[int]:
    return random.choices(range(vocabulary), k=count)


def generate(engine: Any, sequences: list[list[int]], count: int) -> list[list[int]]:
    """Draws exactly `count` tokens after each sequence."""
    # `logprobs=0` returns the log-probability of each drawn token, which a trainer needs and Forage returns too.
    sampling = SamplingParams(temperature=1.0, max_tokens=count, ignore_eos=True, detokenize=False, logprobs=0)
    prompts = [{"prompt_token_ids": sequence} for sequence in sequences]
    replies = engine.generate(prompts, sampling, use_tqdm=False)
    generations = [list(reply.outputs[0].token_ids) for reply in replies]
    lengths = {len(generation) for generation in generations}
    if lengths != {count}:
        raise ValueError(f"the peer did other work: it generated {sorted(lengths)} tokens in place of {count}")
    return generations


def play(engine: Any, vocabulary: int, groups: int) -> None:
    """Plays one step's episodes. Its prompts are new, so nothing from an earlier step is found in the cache."""
    sequences: list[list[int]] = []
    for _ in range(groups):
        prompt = random_tokens(vocabulary, PROMPT_TOKENS)
        sequences += [prompt.copy() for _ in range(GROUP_SIZE)]
    for turn in TURNS:
        generations = generate(engine, sequences, turn.generated_tokens)
        for sequence, generation in zip(sequences, generations, strict=True):
            sequence.extend(generation)
            sequence.extend(random_tokens(vocabulary, turn.observation_tokens))


def main() -> None:
    arguments = episodes_parser(__doc__).parse_args()
    config = model_config(arguments)
    with tempfile.TemporaryDirectory() as folder:
        engine = start_engine(config, folder)
        seconds = median_seconds(lambda: play(engine, config.vocab_size, arguments.groups), arguments)
    report({"play_seconds": seconds})


if __name__ == "__main__":
    main()
