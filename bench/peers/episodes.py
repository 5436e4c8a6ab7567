"""The sizes and options of the `episodes` workload, which its two peers share."""

import argparse
import json
from typing import Any, NamedTuple

from transformers import AutoConfig

from . import parser


class Turn(NamedTuple):
    """The tokens that the policy writes in one turn, and those of the observation that follows."""

    generated_tokens: int
    observation_tokens: int


PROMPT_TOKENS = 400
TURNS = [Turn(100, 500), Turn(100, 500), Turn(300, 0)]


def episodes_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description, ["episodes"])
    options.add_argument("--shape", help="a config as JSON, in place of --model's. The weights are always random")
    options.add_argument("--groups", type=int, default=32, help="how many prompts there are, with 5 episodes each")
    return options


def model_config(arguments: argparse.Namespace) -> Any:
    if arguments.shape:
        return AutoConfig.for_model(**json.loads(arguments.shape))
    return AutoConfig.from_pretrained(arguments.model)
