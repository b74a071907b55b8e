"""A fine-tuned SmolVLA as a folder that LeRobot loads. Importing this loads torch."""

from __future__ import annotations

import copy
import importlib
import json
import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError

from rollwright.connectors.connector import State
from rollwright.files import WriteError, write_json
from rollwright.policies.adapters.lerobot.folder import BACKBONE, CONFIG, POSTPROCESSOR, PREPROCESSOR
from rollwright.policies.adapters.lerobot.model import Model
from rollwright.policies.adapters.lerobot.origin import ORIGIN, Origin


def write_folder(model: Model, expert: State, rows: int, origin: Origin, path: Path) -> None:
    """`model` with the `expert`'s weights, which plays `rows` of each chunk. It appears whole or not at all.

    LeRobot builds the expert in the dtype that the backbone's config names. That is bfloat16 in the
    published one, which would round the fine-tuning away. So the folder has a copy that says float32.
    `config.json` names it by its full path, as `vlm_model_name`: LeRobot needs a new one if the folder moves.
    """
    path = path.resolve()
    draft, source = path.with_name(f".{path.name}.draft"), model.folder
    config = json.loads((source.path / CONFIG).read_bytes())
    config |= {"vlm_model_name": str(path / BACKBONE), "load_vlm_weights": False, "use_amp": False}
    weights = model.policy.state_dict() | {f"model.{name}": torch.tensor(w) for name, w in expert.items()}
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        _copy_processors(model, draft)
        _write_backbone_config(model, draft / BACKBONE)
        hub = importlib.import_module("huggingface_hub")
        hub.save_torch_state_dict(weights, str(draft), max_shard_size="1TB")
        write_json(draft / CONFIG, config | {"n_action_steps": rows})
        write_json(draft / ORIGIN, origin.model_dump(mode="json"))
        if path.exists():
            shutil.rmtree(path)
        draft.rename(path)
    except (OSError, SafetensorError) as error:
        raise WriteError(path, error if isinstance(error, OSError) else OSError(str(error))) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_processors(model: Model, to: Path) -> None:
    folder = model.folder
    steps = [*folder.preprocessor, *folder.postprocessor]
    for name in [PREPROCESSOR, POSTPROCESSOR, *(step.state_file for step in steps if step.state_file)]:
        shutil.copyfile(folder.path / name, to / name)
    for name in (name for step in steps for name in step.artifacts.values()):
        (shutil.copytree if (folder.path / name).is_dir() else shutil.copyfile)(folder.path / name, to / name)


def _write_backbone_config(model: Model, to: Path) -> None:
    joint = model.policy.model.vlm_with_expert
    config = copy.deepcopy(joint.config)
    for part in (config, config.text_config, config.vision_config):
        part.dtype = "float32"
    config.save_pretrained(to)
    joint.processor.save_pretrained(to)
