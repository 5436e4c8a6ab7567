"""Writes tests/fixtures: tiny models, and what transformers, PEFT and plain PyTorch compute on them.

Run it with the packages of scripts/requirements-fixtures.txt. The tests read only its output.
"""

import json
import random
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast, Qwen2Config

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TINY = FIXTURES / "tiny-qwen2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
E5 = "intfloat/e5-small-v2"
VOCABULARY = 352
SMOL_LOGIT_STRIDE = 193

TRAINING_TEXT = "Answer the question. You can search notes. <search>what I like</search> <answer>I like tea.</answer>"
TINY_TEMPLATE = """\
{% if messages[0]['role'] != 'system' %}
<|im_start|>system
{{ {"tone": "<kind> & café"} | tojson if messages | length > 1 else "Help." }}<|im_end|>
{% endif %}
{% for message in messages %}
    {% set role = message.role.lower() %}
<|im_start|>{{ role }}
{{ message['content'].strip() }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
CHATS = [
    [("user", "Which river runs through Vienna?")],
    [("system", "Be brief."), ("user", "\n  Naïve café: 東京 🙂, 3.14 <b>bold</b>\n\n")],
    [("user", "I keep bees."), ("assistant", "How many hives?"), ("user", "Four. When should I take the honey?")],
]
TEXTS = ["query: how do bees make honey", "passage: Bees gather nectar and fan it until it thickens. Naïve café!", ""]

TEMPERATURE, KL, CLIP, DUAL_CLIP, LEARNING_RATE, EPOCHS, VERSION = 0.8, 0.05, 0.2, 3.0, 0.02, 3, 5


@dataclass
class Trajectory:
    tokens: list[int]
    trained: list[bool]
    allowed: list[list[int] | None]
    logprobs: list[float]
    searched: bool
    reward: float | None


@dataclass
class Group:
    prompt_length: int
    policy_version: int
    non_personalized: float
    trajectories: list[Trajectory]


def write_tiny_qwen2() -> None:
    """Untied, biased, sharded, in bf16, and with two end tokens."""
    shutil.rmtree(TINY, ignore_errors=True)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=specials, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=TINY_TEMPLATE
    ).save_pretrained(TINY)

    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "max_position_embeddings": 2048}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    rope = {"rope_type": "default", "rope_theta": 5000.0}
    config = Qwen2Config(vocab_size=VOCABULARY, eos_token_id=[2, 0], rope_parameters=rope, **shape, **heads)
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.15)
    model.to(torch.bfloat16).save_pretrained(TINY, max_shard_size="100KB")


def decoder_outputs(name: str, stride: int) -> tuple[list[list[int]], Tensor]:
    """The token ids of every chat, and the logits of the last."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name) if name == str(TINY) else AutoTokenizer.from_pretrained(name)
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in CHATS]
    ids = [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return ids, model(torch.tensor([ids[-1]])).logits[0, :, ::stride].contiguous()


def e5_embeddings() -> Tensor:
    tokenizer, model = AutoTokenizer.from_pretrained(E5), AutoModel.from_pretrained(E5, dtype=torch.float32)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    return torch.nn.functional.normalize(torch.stack(means))


def write_parity() -> None:
    with torch.no_grad():
        tiny_ids, tiny_logits = decoder_outputs(str(TINY), 2)
        smol_ids, smol_logits = decoder_outputs(SMOL, SMOL_LOGIT_STRIDE)
        save_file({"tiny": tiny_logits, "smol": smol_logits, "e5": e5_embeddings()}, FIXTURES / "parity.safetensors")
    inputs = {"chats": CHATS, "texts": TEXTS}
    outputs = {"tiny": {"ids": tiny_ids, "stride": 2}, "smol": {"ids": smol_ids, "stride": SMOL_LOGIT_STRIDE}}
    (FIXTURES / "parity.json").write_text(json.dumps(inputs | outputs) + "\n")


def random_group(rng: random.Random, preamble: list[int], version: int, rewards: list[float | None]) -> Group:
    """Trajectories of uneven length that share a prompt, and sometimes their first choice."""
    prompt = preamble + [rng.randrange(VOCABULARY) for _ in range(rng.randint(3, 9))]
    trajectories = []
    for reward in rewards:
        searched = rng.random() < 0.6
        tokens, trained = [*prompt, 7 if searched else 9], [False] * len(prompt) + [True]
        allowed: list[list[int] | None] = [None] * len(prompt) + [[7, 9]]
        for by_policy in [True, False, True, False] if searched else [True]:
            for _ in range(rng.randint(2, 8)):
                nucleus = rng.sample(range(VOCABULARY), 20)
                tokens.append(nucleus[0])
                trained.append(by_policy)
                allowed.append(sorted(nucleus) if by_policy and rng.random() < 0.2 else None)
        trajectories.append(Trajectory(tokens, trained, allowed, [], searched, reward))
    return Group(len(prompt), version, 0.3, trajectories)


def logprobs(model: Any, trajectory: Trajectory) -> Tensor:
    """One whole, unshared pass, read at the trained tokens."""
    logits = model(torch.tensor([trajectory.tokens])).logits[0] / TEMPERATURE
    values = []
    for position, token in enumerate(trajectory.tokens):
        if trajectory.trained[position]:
            row = logits[position - 1]
            values.append(row[token] - row[trajectory.allowed[position] or slice(None)].logsumexp(0))
    return torch.stack(values)


def contrast_advantages(group: Group) -> list[tuple[Trajectory, float]]:
    scored = [(each, each.reward) for each in group.trajectories if each.reward is not None]
    shaped = torch.tensor([reward + each.searched * (reward - group.non_personalized) for each, reward in scored])
    advantages = (shaped - shaped.mean()) / shaped.std().clamp_min(0.05)
    return [(each, advantage) for (each, _), advantage in zip(scored, advantages.tolist(), strict=True)]


def randomize_adapter(model: Any) -> dict[str, Tensor]:
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.05)
    return {name: tensor.clone() for name, tensor in get_peft_model_state_dict(model).items()}


def write_grpo() -> None:
    """The first pass's loss and gradients, and the adapter after several passes, in which clipping bites."""
    rng = random.Random(1)
    preamble = [rng.randrange(VOCABULARY) for _ in range(6)]
    groups = [
        random_group(rng, preamble, VERSION - 1, [0.9, 0.1, 0.4, 0.4, 0.0]),
        random_group(rng, preamble, VERSION - 2, [0.2, None, 0.7, 1.0]),
    ]
    base = AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.float32, attn_implementation="eager")
    model = get_peft_model(base, LoraConfig(r=4, lora_alpha=8, target_modules="all-linear"))
    batch = [(group, *scored) for group in groups for scored in contrast_advantages(group)]
    with torch.no_grad():
        tensors = {f"reference.{name}": tensor for name, tensor in randomize_adapter(model).items()}
        reference = torch.cat([logprobs(model, trajectory) for _, trajectory, _ in batch])
        tensors |= {f"policy.{name}": tensor for name, tensor in randomize_adapter(model).items()}
        for group in groups:
            for trajectory in group.trajectories:
                exact, stale = logprobs(model, trajectory), group.policy_version < VERSION - 1
                trajectory.logprobs = (exact + stale * 0.7 * torch.randn_like(exact)).tolist()
        old = torch.cat([logprobs(model, trajectory) for _, trajectory, _ in batch])
    sampler = torch.tensor([value for _, trajectory, _ in batch for value in trajectory.logprobs])
    advantage = torch.tensor([advantage for _, trajectory, advantage in batch for _ in trajectory.logprobs])

    trainable = {name.replace(".default", ""): each for name, each in model.named_parameters() if each.requires_grad}
    optimizer = torch.optim.AdamW(trainable.values(), lr=LEARNING_RATE, weight_decay=0.01)
    losses, dual_clipped = [], 0
    for epoch in range(EPOCHS):
        new = torch.cat([logprobs(model, trajectory) for _, trajectory, _ in batch])
        ratio = (new - old).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        gain = torch.where(advantage < 0, torch.maximum(gain, DUAL_CLIP * advantage), gain)
        dual_clipped += int(((advantage < 0) & (ratio > DUAL_CLIP)).sum())
        k3 = (reference - new).exp() - (reference - new) - 1
        loss = (-(old - sampler).exp().clamp_max(2) * gain + KL * k3).mean()
        optimizer.zero_grad()
        loss.backward()
        losses.append(loss.item())
        if epoch == 0:
            tensors |= {f"gradient.{name}": each.grad.clone() for name, each in trainable.items()}
        torch.nn.utils.clip_grad_norm_(trainable.values(), 1.0)
        optimizer.step()
    assert dual_clipped > 0, "the fixture should exercise the dual clip"
    tensors |= {f"updated.{name}": each.detach() for name, each in trainable.items()}
    save_file(tensors, FIXTURES / "grpo.safetensors")
    settings = {"temperature": TEMPERATURE, "kl": KL, "learning_rate": LEARNING_RATE, "version": VERSION}
    record = settings | {"losses": losses, "groups": [asdict(group) for group in groups]}
    (FIXTURES / "grpo.json").write_text(json.dumps(record) + "\n")


def main() -> None:
    torch.manual_seed(1)
    write_tiny_qwen2()
    write_parity()
    write_grpo()


if __name__ == "__main__":
    main()
