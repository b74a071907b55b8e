"""Small datasets whose every value follows from its episode and tick: ours, and others' made by hand."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollwright.datasets import DatasetWriter

FPS, CAMERA = 10, "observation.images.top"
JOINTS = ["pan", "lift", "grip"]
FEATURES = {
    "observation.state": {"dtype": "float32", "shape": [3], "names": JOINTS},
    "action": {"dtype": "float32", "shape": [3], "names": JOINTS},
    CAMERA: {"dtype": "video", "shape": [64, 96, 3], "names": ["height", "width", "channels"]},
    "next.reward": {"dtype": "float32", "shape": [1]},
    "next.done": {"dtype": "bool", "shape": [1]},
}
STATE_ONLY = {name: feature for name, feature in FEATURES.items() if name != CAMERA}
BOOKKEEPING = {
    name: {"dtype": "float32" if name == "timestamp" else "int64", "shape": [1], "names": None}
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index")
}


def picture(number):
    """Shows `number` in sixteen black or white blocks, above a red, a green and a blue one."""
    frame = np.zeros((64, 96, 3), np.uint8)
    bits = (number >> np.arange(16) & 1).reshape(2, 8)
    frame[:32] = 255 * bits.repeat(16, axis=0).repeat(12, axis=1)[..., None]
    frame[32:] = (40 + 160 * np.eye(3)).repeat(32, axis=0)
    return frame


def number_in(frame):
    return int((frame[8:32:16, 6::12, 1].ravel() > 127) @ (1 << np.arange(16)))


def rows(seed, length=24, camera=True):
    ticks = np.arange(length)
    action = np.sin(ticks[:, None] / 3 + np.random.default_rng(seed).uniform(0, 6, 3)).astype(np.float32)
    columns = {
        "observation.state": 0.9 * action,
        "action": action,
        "next.reward": (seed + ticks / 8).astype(np.float32),
        "next.done": ticks == length - 1,
    }
    if camera:
        columns[CAMERA] = np.stack([picture(100 * seed + tick) for tick in ticks])
    return columns


def assert_holds(episode, expected):
    for name, values in expected.items():
        if name == CAMERA:
            frames = episode[name]
            assert (frames.shape, frames.dtype) == (values.shape, np.uint8)
            assert list(map(number_in, frames)) == list(map(number_in, values))
            assert np.abs(frames.astype(int) - values).mean() < 4
        else:
            np.testing.assert_array_equal(episode[name], values, strict=True)


def write(folder, episodes, features=FEATURES, **options):
    with DatasetWriter(folder, fps=FPS, features=features, **options) as writer:
        for columns in episodes:
            with writer.episode("stack") as episode:
                episode.extend(columns)
    return folder


def encode(path, frames, first_tick=0, codec="libx264", pix_fmt="yuv420p", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=FPS, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pix_fmt
        for tick, frame in enumerate(frames):
            image = av.VideoFrame.from_ndarray(frame, format="rgb24")
            image.pts = tick + first_tick
            container.mux(stream.encode(image))
        container.mux(stream.encode(None))


def save(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def change_table(path, **columns):
    save(path, pq.read_table(path).to_pydict() | columns)


def change_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def moments(columns):
    return {
        name: {
            key: np.atleast_1d(getattr(np, key)(1.0 * values, axis=0)).tolist()
            for key in ("min", "max", "mean", "std")
        }
        for name, values in columns.items()
        if name != CAMERA
    }


def foreign(folder, version, episodes, first_tick=0, **encoder):
    """With plain lists and float64 in its tables, as third parties write. v3.0 has joined files."""
    lengths = [len(columns["action"]) for columns in episodes]
    starts = np.cumsum([0, *lengths]).tolist()
    tables = [
        {name: values.tolist() for name, values in columns.items() if name != CAMERA}
        | {
            "timestamp": np.float32(np.arange(length) / FPS),
            "frame_index": np.arange(length),
            "episode_index": [index] * length,
            "index": starts[index] + np.arange(length),
            "task_index": [index % 2] * length,
        }
        for index, (columns, length) in enumerate(zip(episodes, lengths, strict=True))
    ]
    tasks = ["stack", "sort"]
    listed = [{"episode_index": i, "tasks": [tasks[i % 2]], "length": n} for i, n in enumerate(lengths)]
    (folder / "meta").mkdir(parents=True)
    if version == "v2.1":
        data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for index, columns in enumerate(episodes):
            fields = {"episode_chunk": index // 2, "episode_index": index, "video_key": CAMERA}
            save(folder / data.format(**fields), tables[index])
            encode(folder / video.format(**fields), columns[CAMERA], **encoder)
        for name, lines in {
            "episodes": listed,
            "tasks": [{"task_index": i, "task": task} for i, task in enumerate(tasks)],
            "episodes_stats": [{"episode_index": i, "stats": moments(e)} for i, e in enumerate(episodes)],
        }.items():
            (folder / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    else:
        data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        fields = {"chunk_index": 0, "file_index": 0, "video_key": CAMERA}
        joined = {name: np.concatenate([columns[name] for columns in episodes]) for name in episodes[0]}
        save(folder / data.format(**fields), pa.concat_tables(map(pa.table, tables)))
        encode(folder / video.format(**fields), joined[CAMERA], first_tick, **encoder)
        for line, start, end in zip(listed, starts, starts[1:], strict=False):
            line |= {
                f"{kind}/{key}_index": 0 for kind in ("data", f"videos/{CAMERA}") for key in ("chunk", "file")
            }
            line |= {"dataset_from_index": start, "dataset_to_index": end}
            line[f"videos/{CAMERA}/from_timestamp"] = (first_tick + start) / FPS
            line[f"videos/{CAMERA}/to_timestamp"] = (first_tick + end) / FPS
        save(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
        save(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": tasks})
        (folder / "meta/stats.json").write_text(json.dumps(moments(joined)))
    totals = {
        "total_episodes": len(lengths),
        "total_frames": sum(lengths),
        "total_tasks": 2,
        "chunks_size": 2,
    }
    info = {"codebase_version": version, "fps": FPS, **totals, "data_path": data, "video_path": video}
    (folder / "meta/info.json").write_text(json.dumps(info | {"features": FEATURES | BOOKKEEPING}))
    return folder
