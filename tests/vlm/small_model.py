"""SmolVLM-256M, a tiny random model of its kind, and a score computed with transformers alone."""

SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def save_tiny(folder, context=8192, **text_options):
    """SmolVLM's architecture, tokenizer and template, at 4 tokens a frame and with random weights."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

    sides = {"longest_edge": 32}
    processor = AutoProcessor.from_pretrained(SMOL)
    processor.image_seq_len = 4
    processor.image_processor = type(processor.image_processor)(size=sides, max_image_size=sides)
    processor.save_pretrained(folder)
    config = AutoConfig.from_pretrained(SMOL)
    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    small["initializer_range"] = config.initializer_range = 0.3  # so that the pictures matter
    config.vision_config.update(small | {"image_size": 32, "patch_size": 4})
    config.text_config.update(
        small | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": context} | text_options
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    return str(folder)


def direct_scorer(name):
    """`score(frames, text)`: one pass over a prompt that is written out here, with no code of ours."""
    import torch
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    (true,) = processor.tokenizer.encode(" True", add_special_tokens=False)

    def score(frames, text):
        prompt = f"<|im_start|>User:{'<image>' * len(frames)}{text}"
        images = [Image.fromarray(frame) for frame in frames]
        inputs = processor(text=prompt, images=images, do_image_splitting=False, return_tensors="pt")
        with torch.no_grad():
            return model(**inputs).logits[0, -1].log_softmax(-1)[true].item()

    return score
