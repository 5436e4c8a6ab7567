"""Checks that transformers or PEFT, on a run's export, give the log-probabilities that Forage sampled with.

Export a run, train it for one more step, and give the export and that run. The step was sampled from the exported
weights. It needs the packages of scripts/requirements-fixtures.txt.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("run", type=Path)
    arguments = parser.parse_args()
    is_adapter = (arguments.export / "adapter_config.json").exists()
    loader = AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM
    model = loader.from_pretrained(arguments.export, dtype=torch.float32)
    AutoTokenizer.from_pretrained(arguments.export).apply_chat_template([{"role": "user", "content": "?"}])

    rollout = json.loads((arguments.run / "manifest.json").read_text())["recipe"]["rollout"]
    if rollout["guided"] or rollout["top_p"] < 1:
        sys.exit("The last step must be sampled over the whole vocabulary: unguided, and without top-p.")
    lines = [json.loads(line) for line in (arguments.run / "trajectories.jsonl").read_text().splitlines()]
    gaps = []
    for line in (line for line in lines if line["step"] == lines[-1]["step"]):
        tokens, trained = torch.tensor(line["tokens"]), torch.tensor(line["trained"][1:]).bool()
        with torch.no_grad():
            logprobs = (model(tokens[None]).logits[0, :-1] / rollout["temperature"]).log_softmax(1)
        gaps += (
            (logprobs.gather(1, tokens[1:, None])[:, 0] - torch.tensor(line["logprobs"][1:]))[trained].abs().tolist()
        )
    print(f"The largest gap over {len(gaps)} tokens is {max(gaps):.1e}")
    sys.exit(max(gaps) > TOLERANCE)


if __name__ == "__main__":
    main()
