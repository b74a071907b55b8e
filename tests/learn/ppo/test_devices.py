"""What can be known without a GPU: graphs against a recorder of kernels, and placement on a second device."""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rollwright.errors import RollwrightError
from rollwright.policies.networks import cuda_graph, torch_network
from rollwright.policies.saved import Checkpoint
from tests.simulator import EVERYTHING, waits_in_kernel
from tests.tasks import run

TRAIN = {
    "steps": 120,
    "rollout_steps": 7,
    "batch_size": 10,
    "epochs": 2,
    "anneal": True,
    "entropy_coef": 0.01,
}
SPEC = {"env": {"target": "tests.simulator:Ticker", "kwargs": {"rich": True}}, "train": TRAIN}


class Recorder(TorchDispatchMode):
    """Like a CUDA graph: capturing changes no tensor and can read none, and a replay runs only kernels."""

    def __init__(self):
        super().__init__()
        self.replays, self._kernels, self._overwritten = 0, [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if waits_in_kernel(kernel, args):
            raise RuntimeError("operation not permitted when stream is capturing")
        if kernel._schema.is_mutable:
            target = (kwargs or {}).get("out", args[0])
            self._overwritten.append((target, target.clone()))
        result = kernel(*args, **kwargs or {})
        if not kernel.is_view:
            self._kernels.append((partial(kernel, *args, **kwargs or {}), result))
        return result

    @contextmanager
    def capturing(self, **options):
        with self:
            yield
        for tensor, before in reversed(self._overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for launch, result in self._kernels:
            for place, value in zip(tree_leaves(result), tree_leaves(launch()), strict=True):
                if place is not None:
                    place.data.copy_(value)


@pytest.fixture
def captured(monkeypatch):
    made, stream = [], SimpleNamespace(wait_stream=lambda other: None)
    cuda = SimpleNamespace(
        CUDAGraph=lambda: made.append(Recorder()) or made[-1],
        graph=Recorder.capturing,
        Stream=lambda device: stream,
        current_stream=lambda device: stream,
        stream=nullcontext,
    )
    for name, stand_in in vars(cuda).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return made


def test_replayed_kernels_train_to_the_very_same_weights(tmp_path, monkeypatch, captured):
    eager = Checkpoint.read(run(tmp_path / "eager", SPEC)[1].path).state
    monkeypatch.setattr(torch_network, "usable_device", lambda name: torch.device("cpu"))  # "cuda" is the CPU
    graphed = {**SPEC, "train": {**TRAIN, "device": "cuda", "cuda_graph": True}}
    replayed = Checkpoint.read(run(tmp_path / "graph", graphed)[1].path).state

    assert len(captured) == 4  # acting, Adam, and minibatches of 9 and of 10 rows
    assert all(graph.replays > 3 for graph in captured)
    for name in eager:
        np.testing.assert_array_equal(replayed[name], eager[name], err_msg=name)


def test_a_function_that_reads_a_value_is_refused_with_the_way_out(captured):
    graphed = cuda_graph.Graphed(lambda x: x * float(x.sum()), torch.device("cpu"))
    with pytest.raises(RollwrightError, match=r"turn off train\.cuda_graph"):
        for _ in range(cuda_graph.WARM_UP_CALLS + 1):
            graphed(torch.ones(2))


def test_a_broken_capture_shows_its_first_error_and_gives_the_stream_back(captured, monkeypatch):
    streams = ["the caller's"]

    @contextmanager
    def on_stream(stream):
        before = streams[-1]
        streams.append(stream)
        try:
            yield
        finally:
            streams.append(before)

    @contextmanager
    def graph(graph, stream, **options):  # as torch's: when ending the capture raises, the stream stays
        streams.append(stream)
        try:
            with graph:
                yield
        finally:
            raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    graphed = cuda_graph.Graphed(lambda x: x * float(x.sum()), torch.device("cpu"))
    with pytest.raises(RollwrightError, match="operation not permitted when stream is capturing"):
        for _ in range(cuda_graph.WARM_UP_CALLS + 1):
            graphed(torch.ones(2))
    assert streams[-1] == "the caller's"


def test_a_network_on_a_device_needs_no_float64_which_apples_lacks(tmp_path):
    dtypes = set()

    class Results(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
            result = kernel(*args, **kwargs or {})
            dtypes.update(leaf.dtype for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
            return result

    train = {**TRAIN, "device": "cpu", "normalize_observations": True, "normalize_rewards": True}
    spec = {"env": {"id": "Pendulum-v1", "num_envs": 2}, "train": train}
    with Results():
        run(tmp_path, spec)
        run(tmp_path, {**spec, "train": {**train, "steps": 150}, "evaluate": {"episodes": 1}}, resume=True)
    assert torch.float32 in dtypes and torch.float64 not in dtypes


def test_tf32_holds_for_the_run_that_asks_and_not_for_the_next(tmp_path):
    matmul, seen = torch.backends.cuda.matmul, []
    before = matmul.fp32_precision
    for tf32 in (True, False):
        run(tmp_path / str(tf32), {**SPEC, "train": {**TRAIN, "steps": 28, "tf32": tf32}})
        seen.append(matmul.fp32_precision)
    assert seen == ["tf32", before] and before != "tf32"


def test_ever_new_shapes_make_no_more_graphs(captured):
    graphed = cuda_graph.Graphed(lambda x: x * 2, torch.device("cpu"))
    results = [(size, graphed(torch.full((size,), call))) for size in range(1, 9) for call in range(6)]
    assert [result.tolist() for _, result in results] == [
        [2 * (n % 6)] * size for n, (size, _) in enumerate(results)
    ]
    assert len(captured) == cuda_graph.MAX_GRAPHS


@pytest.mark.parametrize(
    "env", [{"target": "tests.tasks:Echo", "num_envs": 4}, SPEC["env"]], ids=["numpy", "tensors"]
)
def test_a_named_device_trains_and_evaluates_any_env(tmp_path, env):
    tally, folder = run(
        tmp_path, {"env": env, "train": {**TRAIN, "device": "cpu"}, "evaluate": {"episodes": 4}}
    )
    assert Checkpoint.read(folder.path).progress["standing"]["learned"] == 120
    assert tally.episodes == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*non-meta parameter")
def test_no_host_tensor_meets_one_of_the_device(tmp_path, monkeypatch):
    """On torch's `meta` device, which holds shapes only. What is read from it is made up."""
    strays = set()

    def on_meta(value):
        return isinstance(value, torch.Tensor) and value.is_meta

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
            kwargs.pop("generator", None)  # this device has none
            if name in ("cpu", "tolist", "__int__", "__bool__") and on_meta(args[0]):
                return function(torch.ones(args[0].shape, dtype=args[0].dtype))
            if name == "__getitem__" and on_meta(args[1]) and args[1].dtype == torch.bool:
                return args[0].flatten(0, args[1].ndim - 1)
            arrays = [
                v for v in tree_leaves((args, kwargs)) if isinstance(v, torch.Tensor | np.ndarray) and v.ndim
            ]
            moves = name in ("copy_", "_has_compatible_shallow_copy_type", "__set__")
            moves |= name == "__getitem__" and on_meta(args[0])  # indices may come from the host
            if not moves and len(set(map(on_meta, arrays))) > 1:
                strays.add(name)
            return function(*args, **kwargs)

    generator = torch.Generator
    monkeypatch.setattr(torch, "Generator", type("Generator", (), {"__new__": lambda _, device: generator()}))
    train = {**TRAIN, "steps": 14, "normalize_observations": True, "normalize_rewards": True}
    spec = {
        "env": {**SPEC["env"], "kwargs": {"rich": True, "device": "meta", "compute_final_obs": True}},
        "connectors": EVERYTHING,
        "success": {"min_reward": 5},
        "train": train,
    }
    with Reads():
        run(tmp_path, spec)
        _, folder = run(
            tmp_path, {**spec, "train": {**train, "steps": 21}, "evaluate": {"episodes": 4}}, resume=True
        )
    assert Checkpoint.read(folder.path).progress["standing"]["updates"] >= 2
    assert not strays
