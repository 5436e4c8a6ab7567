"""The decode workload on llama.cpp, through its C interface, with f16 weights. The model must be a Llama."""

import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from . import DECODE_PROMPT, NEW_TOKENS, SEQUENCES, decode_rates, parser, report


def convert(name: str, path: Path) -> int:
    """Writes the weights with no tokenizer, and returns the size of the vocabulary."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    writer, names = (
        gguf.GGUFWriter(path, "llama"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]),
    )
    writer.add_tokenizer_model("none")
    for add, key in [
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ]:
        add(config[key])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        if "q_proj" in key or "k_proj" in key:
            # llama.cpp rotates neighbouring coordinates, where transformers rotates the two halves.
            tensor = tensor.view(-1, 2, half_head, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(
            names.get_name(key, [".weight"]), (tensor.half() if tensor.dim() == 2 else tensor.float()).numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return config["vocab_size"]


def open_context(model: Any, sequences: int, flash_attention: bool) -> Any:
    settings = llama.llama_context_default_params()
    settings.n_seq_max, settings.n_ctx, settings.n_batch = sequences, sequences * 256, sequences * DECODE_PROMPT
    settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
    settings.flash_attn_type, settings.kv_unified = int(flash_attention), False
    return llama.llama_init_from_model(model, settings)


def main() -> None:
    options = parser(__doc__, ["decode"])
    options.add_argument("--flash-attention", action="store_true")
    arguments = options.parse_args()
    llama.llama_backend_init()
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = convert(arguments.model, Path(scratch) / "model.gguf")
        model = llama.llama_model_load_from_file(f"{scratch}/model.gguf".encode(), llama.llama_model_default_params())
    contexts = {count: open_context(model, count, arguments.flash_attention) for count in SEQUENCES}
    batch, sampler = llama.llama_batch_init(max(SEQUENCES) * DECODE_PROMPT, 0, 1), llama.llama_sampler_init_dist(1)

    def extend(context: Any, additions: list[list[int]], position: int) -> list[list[int]]:
        length = len(additions[0])
        batch.n_tokens = len(additions) * length
        for index in range(batch.n_tokens):
            sequence, offset = divmod(index, length)
            batch.token[index], batch.pos[index] = additions[sequence][offset], position + offset
            batch.n_seq_id[index], batch.seq_id[index][0], batch.logits[index] = 1, sequence, offset == length - 1
        if llama.llama_decode(context, batch) != 0:
            raise RuntimeError("llama.cpp could not decode")
        return [
            [llama.llama_sampler_sample(sampler, context, last)] for last in range(length - 1, batch.n_tokens, length)
        ]

    def generate(count: int) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(contexts[count]), False)
        drawn = extend(contexts[count], [random.choices(range(vocabulary), k=DECODE_PROMPT) for _ in range(count)], 0)
        for position in range(DECODE_PROMPT, DECODE_PROMPT + NEW_TOKENS - 1):
            drawn = extend(contexts[count], drawn, position)

    report(decode_rates(generate, arguments))


if __name__ == "__main__":
    main()
