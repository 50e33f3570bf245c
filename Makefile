PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# Without cached bytecode, every SGLang process compiles thousands of files.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-long matrix options survey hunt mutants sum-mutants test-branch test-gpu test-torch lint bench

demo: $(READY)
	@echo "== Stock SGLang 0.5.21 on 4 simulated GPUs: a fault is expected"
	$(BIN)/sglang-guards check --sglang 0.5.21 --stock; test $$? -eq 1
	@echo "== The same server with the patches"
	$(BIN)/sglang-guards check --sglang 0.5.21

test: $(READY)
	$(MAKE) -j 2 lint test-quick

test-quick: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal

test-long: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m long

# Goes on where it was stopped. For another release: make matrix MATRIX='--release 1.0.2'
matrix: $(READY)
	$(BIN)/python scripts/matrix.py $(MATRIX)

# Goes on where it was stopped. For some of its servers: make options OPTIONS='--only qwen3-next v4'
options: $(READY)
	$(BIN)/python scripts/options.py $(OPTIONS)

# Goes on where it was stopped: make survey COMMANDS=commands.json MODELS=models SURVEY='--only gpt-oss'
survey: $(READY)
	$(BIN)/python scripts/survey.py $(if $(COMMANDS),--commands '$(COMMANDS)') $(if $(MODELS),--models '$(MODELS)') $(SURVEY)

# Goes on where it was stopped: make hunt MODELS=models HUNT=--all
hunt: $(READY)
	$(BIN)/python scripts/hunt.py '$(MODELS)' $(HUNT)

# Goes on where it was stopped. For one mutant again: make mutants MUTANTS='--only PATH:LINE:COLUMN'
mutants: $(READY)
	$(BIN)/python scripts/mutants.py $(MUTANTS)

# Goes on where it was stopped. For some of its servers: make sum-mutants SUM_MUTANTS='--setups qwen3'
sum-mutants: $(READY)
	$(BIN)/python scripts/sum_mutants.py $(SUM_MUTANTS)

# Every commit of the branch on every release, and a server from it.
test-branch: $(READY)
	$(BIN)/pytest -s test/srt/branch/every_commit.py

# Run with a Python that has SGLang's GPU libraries, this package and pytest. One Hopper card is enough.
test-gpu:
	$(PYTHON) -m pytest test/srt/gpu

# The SDPA tests on other torches, each a download of gigabytes: make test-torch TORCH=2.16.0
TORCH ?= 2.14.1 2.15.0
test-torch: $(READY)
	set -e; for version in $(TORCH); do \
		folder=$(CURDIR)/build/torch-$$version; \
		test -d $$folder || $(BIN)/pip install --quiet --no-compile --target $$folder torch==$$version; \
		PYTHONPATH=$$folder $(BIN)/pytest test/srt/sdpa; \
	done

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(READY)
	$(BIN)/python scripts/bench_check.py
	$(BIN)/python scripts/bench_list.py
	$(BIN)/python scripts/bench_explain.py
	$(BIN)/python scripts/bench_plugin_load.py 0.5.21 1.0.1

# The torch that SGLang 0.5.21 pins. A CPU build and a CUDA build both do.
$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(BIN)/pip install --quiet --no-compile --editable '.[sim,dev]'
	touch $@
