"""A small task, and tiny policies that LeRobot's own trainer makes from a recording of it.

python tests/peers/lerobot_folders.py DATASET OUT
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

KINDS = ["act", "diffusion", "smolvla"]
TASK = "reach the dot"
WORDS = ["reach", "the", "dot", "go", "left", "right"]


class Seek(gymnasium.Env):
    """Steer a point to a dot that only the camera shows. Positions are far from unit scale."""

    joint_names = ("x", "y")
    observation_space = spaces.Dict(
        position=spaces.Box(0, 200, (2,), np.float32),
        images=spaces.Dict(top=spaces.Box(0, 255, (48, 64, 3), np.uint8)),
    )
    action_space = spaces.Box(-50, 50, (2,), np.float32)

    def __init__(self, control_hz=10):
        self.control_hz = control_hz

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.dot = self.np_random.uniform(80, 120, (2, 2))
        self.left = int(self.np_random.integers(7, 12))
        return self.observe(), {}

    def step(self, action):
        self.position, self.left = self.position + action, self.left - 1
        reward = -np.linalg.norm(self.position - self.dot) / 10
        return self.observe(), float(reward), False, self.left == 0, {}

    def observe(self):
        picture = np.zeros((48, 64, 3), np.uint8)
        for channel, point in enumerate([self.dot, self.position]):
            row, column = np.clip(point - 80, 0, 40).astype(int)
            picture[row : row + 8, column : column + 8, channel] = 255
        return {"position": self.position.astype(np.float32), "images": {"top": picture}}


def expert(observation):
    dot = 80 + np.argwhere(observation["images"]["top"][..., 0])[0]
    return (0.3 * (dot - observation["position"])).astype(np.float32)


def write_backbone(folder):
    """SmolVLM2, shrunken. As in the published one, the text model's config says bfloat16."""
    import tokenizers
    import transformers as hf

    hf.set_seed(0)
    special = {"fake_image_token": "<fake>", "global_image_token": "<global>", "image_token": "<image>"}
    special |= {"end_of_utterance_token": "<end>", "video_token": "<video>"}
    vocabulary = {word: index for index, word in enumerate(["<pad>", "<unk>", *special.values(), *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=special
    )
    hf.SmolVLMProcessor(hf.SmolVLMImageProcessor(), tokenizer, hf.SmolVLMVideoProcessor()).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = {"model_type": "llama", "num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.2}
    config = hf.SmolVLMConfig(
        text_config={**sizes, **text, "num_hidden_layers": 2, "vocab_size": len(vocabulary)},
        vision_config={**sizes, "num_hidden_layers": 1, "image_size": 32, "patch_size": 8},
        scale_factor=2,
        image_token_id=vocabulary["<image>"],
        pad_token_id=0,
    )
    hf.SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    config.text_config.dtype = "bfloat16"
    config.save_pretrained(folder)


def configs(backbone):
    from lerobot.policies import ACTConfig, DiffusionConfig, SmolVLAConfig

    local = {"device": "cpu", "push_to_hub": False, "n_action_steps": 3}
    resnet = {**local, "pretrained_backbone_weights": None}
    return [
        ACTConfig(
            **resnet,
            chunk_size=6,
            dim_model=16,
            n_heads=2,
            dim_feedforward=32,
            n_encoder_layers=1,
            n_vae_encoder_layers=1,
            latent_dim=4,
        ),
        DiffusionConfig(
            **resnet,
            horizon=8,
            drop_n_last_frames=0,
            down_dims=(8, 16),
            n_groups=2,
            diffusion_step_embed_dim=8,
            spatial_softmax_num_keypoints=4,
            num_train_timesteps=4,
        ),
        SmolVLAConfig(
            **local,
            chunk_size=6,
            vlm_model_name=str(backbone),
            load_vlm_weights=True,
            num_vlm_layers=2,
            num_steps=3,
            max_state_dim=4,
            max_action_dim=4,
            resize_imgs_with_padding=(32, 32),
            tokenizer_max_length=8,
        ),
    ]


def train_all(dataset, out):
    from lerobot.configs.default import DatasetConfig
    from lerobot.configs.train import TrainPipelineConfig
    from lerobot.scripts.lerobot_train import train

    write_backbone(out / "backbone")
    for policy in configs(out / "backbone"):
        data = DatasetConfig("local/seek", root=str(dataset), video_backend="pyav")
        options = {"steps": 3, "batch_size": 4, "num_workers": 0, "output_dir": out / policy.type}
        config = TrainPipelineConfig(data, policy=policy, **options)
        config.trackio.enable = False
        train(config)


if __name__ == "__main__":
    train_all(*map(Path, sys.argv[1:3]))
