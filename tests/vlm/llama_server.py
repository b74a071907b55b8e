"""A real `llama-server` on loopback, for a model of SmolVLM's kind that is written out as GGUF in float32."""

import json
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.experiment.workspace import wait_until


def save_gguf(name, folder):
    """Write the language model as `text.gguf`, and the vision tower as `vision.gguf`."""
    import gguf
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    text, vision = model.config.text_config, model.config.vision_config
    language = gguf.GGUFWriter(Path(folder, "text.gguf"), "llama")
    language.add_block_count(text.num_hidden_layers)
    language.add_context_length(text.max_position_embeddings)
    language.add_embedding_length(text.hidden_size)
    language.add_feed_forward_length(text.intermediate_size)
    language.add_head_count(text.num_attention_heads)
    language.add_head_count_kv(text.num_key_value_heads)
    language.add_layer_norm_rms_eps(text.rms_norm_eps)
    language.add_rope_freq_base(text.rope_parameters["rope_theta"])
    _add_tokenizer(language, AutoProcessor.from_pretrained(name), text.vocab_size)

    tower = gguf.GGUFWriter(Path(folder, "vision.gguf"), "clip")
    tower.add_clip_has_vision_encoder(True)
    tower.add_clip_projector_type("idefics3")
    tower.add_vision_projection_dim(text.hidden_size)
    tower.add_vision_image_size(vision.image_size)
    tower.add_vision_patch_size(vision.patch_size)
    tower.add_vision_embedding_length(vision.hidden_size)
    tower.add_vision_feed_forward_length(vision.intermediate_size)
    tower.add_vision_block_count(vision.num_hidden_layers)
    tower.add_vision_head_count(vision.num_attention_heads)
    tower.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
    tower.add_vision_projector_scale_factor(model.config.scale_factor)
    tower.add_vision_image_mean([0.5] * 3)
    tower.add_vision_image_std([0.5] * 3)
    tower.add_vision_use_gelu(True)

    text_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, text.num_hidden_layers)
    tower_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision.num_hidden_layers)
    for key, tensor in model.state_dict().items():
        weights, ends = tensor.numpy(), (".weight", ".bias")
        if "vision_model" in key or "connector" in key:
            tower.add_tensor(tower_names.get_name(key, ends), weights)
            continue
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, and transformers halves
            weights = weights.reshape(-1, 2, text.head_dim // 2, text.hidden_size).swapaxes(1, 2)
        language.add_tensor(
            text_names.get_name(key.replace("text_model.", ""), ends), weights.reshape(tensor.shape)
        )
    for writer in (language, tower):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _add_tokenizer(writer, processor, size):
    tokenizer = processor.tokenizer
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(size)))
    added = set(tokenizer.added_tokens_decoder)
    writer.add_token_types([3 if n in added else 1 for n in range(size)])  # control, or normal
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(processor.chat_template)


@contextmanager
def llama_server(folder, *flags):
    """Its URL, as soon as it listens: it then answers 503 until the model is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--offline", "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    command += ["-m", "text.gguf", "--mmproj", "vision.gguf", "--parallel", "1", *flags]
    with (
        open(Path(folder, "server.log"), "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or _listens(port))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
