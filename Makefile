# Each target makes the environment that it needs.
PYTHON ?= python3
PYTHON312 ?= python3.12
BIN := .venv/bin
EXTRAS := train,fast,robot,web,sim,video,data,report,vlm,onnx,sb3,openpi,ray,wandb,mlflow
PINS := pyproject.toml requirements/constraints.txt
INSTALL := -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -n auto --dist worksteal
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
STAMP := $(shell date +%Y%m%d-%H%M%S)

.PHONY: demo demo-robot demo-teach bytecode test test-slow test-all test-lerobot test-lerobot-datasets test-envpool test-peers test-install lint bench bench-datasets bench-against bench-long constraints
.SECONDARY:

# Train CartPole on three seeds and gate it. ARGS takes overrides and flags.
demo: .venv/core
	$(BIN)/rollwright run examples/cartpole.yaml --out results/demo-$(STAMP) $(ARGS)

demo-robot: .venv/robot
	$(BIN)/python examples/robot/demo.py

# Teach the simulated arm, and gate the result. ARGS takes overrides, and --by-hand to be the operator.
demo-teach: .venv/teach
	$(ONE_THREAD) $(BIN)/python examples/robot/teach.py $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, each command that a test starts would compile the package again.
bytecode: .venv/dev
	$(BIN)/python -m compileall -q src

test: bytecode
	$(PYTEST)

test-slow: bytecode .venvs/mjlab/ready
	$(PYTEST) -m 'slow and not peers'
	.venvs/mjlab/bin/pytest -m peers tests/peers/test_mjlab.py

test-all: test test-slow

test-lerobot: .venvs/lerobot/ready
	.venvs/lerobot/bin/pytest -m peers tests/peers/test_lerobot.py tests/peers/test_lerobot_types.py tests/peers/test_lerobot_teleop.py

test-lerobot-datasets: .venvs/lerobot-datasets/ready
	.venvs/lerobot-datasets/bin/pytest -m peers tests/peers/test_lerobot_datasets.py tests/peers/lerobot_policies

test-envpool: .venvs/envpool/ready
	.venvs/envpool/bin/pytest -m peers tests/peers/test_envpool.py

test-peers: test-lerobot test-envpool .venvs/openpi/ready .venvs/qwen/ready
	for peer in openpi qwen; do .venvs/$$peer/bin/pytest -m peers tests/peers/test_$$peer.py || exit 1; done

# Clean environments from the wheel and from git. NEWEST_PYTHON names a second interpreter to try.
test-install: .venv/dev
	$(PYTEST) -m peers tests/release/test_install.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev .venvs/bench/ready
	for name in collect batches train timers; do $(ONE_THREAD) .venvs/bench/bin/python -m benchmarks.$$name || exit 1; done
	$(ONE_THREAD) .venvs/bench/bin/python -m benchmarks.train --cores 2 --task CartPole-v1 --peers rejax
	for name in update workers startup scaling reader robot hand console overnight; do $(ONE_THREAD) $(BIN)/python -m benchmarks.$$name || exit 1; done

bench-datasets: .venvs/lerobot-datasets/ready
	$(ONE_THREAD) .venvs/lerobot-datasets/bin/python -m benchmarks.recording $(ARGS)

# The working tree beside COMMIT. ARGS takes --tolerance and the names of benchmarks.
bench-against: .venv/dev
	$(BIN)/python -m benchmarks.regression $(or $(COMMIT),$(error name a commit: COMMIT=...)) $(ARGS)

bench-long: .venv/dev
	for name in verdicts trials slowdown vlm gpu device_timing; do $(ONE_THREAD) $(BIN)/python -m benchmarks.$$name || exit 1; done

# Pin what is installed now.
constraints: .venv/dev
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: $(PINS) | $(BIN)/python
	$(BIN)/python $(INSTALL) -c requirements/constraints.txt -e .
	touch $@

.venv/robot: $(PINS) | $(BIN)/python
	$(BIN)/python $(INSTALL) -c requirements/constraints.txt -e '.[robot,sim,video,report]'
	touch $@

.venv/teach: $(PINS) | $(BIN)/python
	$(BIN)/python $(INSTALL) -c requirements/constraints.txt -e '.[sim,web,data,train,fast,report]'
	touch $@

.venv/dev: $(PINS) requirements/dev.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -c requirements/constraints.txt -r requirements/dev.txt -e '.[$(EXTRAS)]'
	touch $@

.venvs/lerobot/ready: PYTHON = $(PYTHON312)
.venvs/lerobot/ready .venvs/mjlab/ready: FLAGS = --no-deps
.venvs/bench/ready: AFTER = .venvs/bench/bin/python $(INSTALL) --no-deps --ignore-requires-python mlagents-envs==1.1.0

# LeRobot's datasets need torch and torchvision. PyPI's bring gigabytes of CUDA, so these are conda-forge's.
# diffusers asks for an older huggingface_hub than the one pinned, and its schedulers run without that.
.venvs/lerobot-datasets/ready: requirements/lerobot-datasets.txt pyproject.toml
	test -x $(@D)/bin/python || micromamba create -y -q -p $(CURDIR)/$(@D) -c conda-forge --override-channels \
		python=3.12 pip pytorch-cpu=2.13.0 'torchvision=0.28.0=cpu*'
	$(@D)/bin/python $(INSTALL) --no-deps lerobot==0.7.1 diffusers==0.39.0
	$(@D)/bin/python $(INSTALL) -r $< -e .
	touch $@

.venvs/%/ready: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/python $(INSTALL) $(FLAGS) -r $< -e .
	$(AFTER)
	touch $@
