"""From IR to machine code in this process, through llvmlite and a cache on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
from pathlib import Path
from typing import Any

from rollwright.files import WriteError, write_whole
from rollwright.kernels.code import Target

SWITCH = "ROLLWRIGHT_FAST"
_OLDEST = (0, 45)  # as in pyproject.toml; another package may have brought an older one
_DIGEST_BYTES = 32
_engines: list[Any] = []  # each owns the memory of its code


def obstacle() -> str | None:
    """Why kernels can't run here, or None if they can."""
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH} is 0"
    if os.name != "posix" or platform.machine() not in ("x86_64", "aarch64", "arm64"):
        return f"there are no kernels for {platform.system()} on {platform.machine()}"
    try:
        import llvmlite

        if tuple(map(int, llvmlite.__version__.split(".")[:2])) < _OLDEST:
            return f"llvmlite {llvmlite.__version__} is older than the `fast` extra asks for"
        _llvm().check_jit_execution()
    except ModuleNotFoundError:
        return "the `fast` extra is not installed"
    except OSError as error:
        return f"llvmlite can't run here: {error}"
    return None


@functools.cache
def host() -> Target:
    llvm = _llvm()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if not triple.startswith("x86_64"):  # every 64-bit ARM has NEON, and the kernels need no more
        return Target(triple, "generic", "+neon", 4, 32)
    features = llvm.get_host_cpu_features()
    lanes, registers = (16, 32) if features["avx512f"] else (8, 16) if features["avx"] else (4, 16)
    return Target(triple, cpu, features.flatten(), lanes, registers)


def load(name: str, ir: str, target: Target) -> int:
    """The address of the function `name`, which stays valid until the process ends."""
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(_cached(name, ir, target)))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(name)


def machine_code(ir: str, target: Target) -> bytes:
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _cached(name: str, ir: str, target: Target) -> bytes:
    """A file is named for all that it was made from, and begins with its digest, so it is right or unused."""
    key = hashlib.sha256(repr((ir, target, _llvm().llvm_version_info)).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rollwright", "kernels")
    if not folder.is_absolute():  # a user with no home
        return machine_code(ir, target)
    path = folder / f"{name}-{key.hexdigest()[:32]}"

    def sealed(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest() + code

    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored == sealed(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code = machine_code(ir, target)
    with contextlib.suppress(WriteError):  # with a read-only home, each process compiles for itself
        write_whole(path, sealed(code))
    return code


def _machine(target: Target) -> Any:
    processor = _llvm().Target.from_triple(target.triple)
    return processor.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
