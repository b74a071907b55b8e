"""Compiling once a machine, and for processors that this one is not."""

import ctypes
import os
import platform
import subprocess
import sys

import llvmlite
import pytest
from llvmlite import binding

import rollwright.kernels.norms
import rollwright.learn.ppo.compiled_epochs  # noqa: F401
from rollwright.kernels import compiler
from rollwright.kernels.code import Target
from rollwright.kernels.program import Kernel

HOST = compiler.host()


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Loads and calls a function that returns a number. Gives that, and whether it was compiled for this."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    compiled, machine_code = [], compiler.machine_code
    monkeypatch.setattr(compiler, "machine_code", lambda *given: compiled.append(1) or machine_code(*given))

    def answer(number, target=HOST):
        compiled.clear()
        address = compiler.load("answer", f"define i64 @answer() {{ ret i64 {number} }}", target)
        return ctypes.CFUNCTYPE(ctypes.c_int64)(address)(), bool(compiled)

    return answer


def test_code_is_compiled_once_for_each_source_and_processor(answer):
    plain = Target(HOST.triple, "generic", "", 4, 16)
    asked = [(1, HOST), (2, HOST), (1, plain)]
    assert [answer(*each) for each in asked] == [(1, True), (2, True), (1, True)]
    assert [answer(*each) for each in asked] == [(1, False), (2, False), (1, False)]


@pytest.mark.parametrize(
    "damage", [lambda own, other: b"", lambda own, other: own[:-9], lambda own, other: other]
)
def test_a_damaged_or_mistaken_file_is_replaced_and_never_run(answer, tmp_path, damage):
    answer(1)
    (own,) = tmp_path.rglob("answer-*")
    answer(2)
    (other,) = set(tmp_path.rglob("answer-*")) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert [answer(1), answer(1)] == [(1, True), (1, False)]


def test_with_no_place_for_a_cache_it_compiles_each_time(answer, tmp_path):
    (tmp_path / "cache").touch()
    assert [answer(1), answer(1)] == [(1, True), (1, True)]


def test_each_obstacle_is_named(monkeypatch):
    assert compiler.obstacle() is None
    monkeypatch.setattr(llvmlite, "__version__", "0.43.0")
    assert "llvmlite 0.43.0 is older" in compiler.obstacle()
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert compiler.obstacle() == "the `fast` extra is not installed"
    monkeypatch.setattr(platform, "machine", lambda: "armv7l")
    assert "on armv7l" in compiler.obstacle()


@pytest.mark.slow
def test_runs_that_start_together_share_one_cache(tmp_path):
    script = """
import numpy as np
from rollwright.kernels.product import product
from rollwright.kernels.program import Program
ones, out = np.ones((2, 20, 20), np.float32)
Program(product(ones, ones, out))()
assert (out == 20).all()
"""
    variables = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    runs = [subprocess.Popen([sys.executable, "-c", script], env=variables) for _ in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    assert sorted(path.name.split("-")[0] for path in tmp_path.glob("*/*/*")) == [
        "product_kernel",
        "run_kernel",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16, 32),
        Target("x86_64-unknown-linux-gnu", "x86-64", "", 4, 16),
        Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4, 32),
    ],
    ids=["avx512", "sse2", "arm"],
)
def test_every_kernel_compiles_for_other_processors_and_calls_no_maths_library(target):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for kernel in Kernel.defined:
        code = compiler.machine_code(kernel.ir(target), target)
        assert kernel.name.encode() in code
        assert not [name for name in (b"fmaf", b"sqrt", b"expf", b"logf") if name in code]
