PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo yes)

# Each setting that is given goes into the directory's name, so that no two commands share a run.
flag = $(if $($1),--$2 $($1))
tag = $(if $($1),-$2$($1))
SCALE = $(call flag,SEEDS,seeds) $(call flag,STEPS,steps)
FLAGS = $(call flag,LENGTH,length) $(call flag,AVOID,avoid) $(SCALE) $(ARGS)
TAGS = $(call tag,LENGTH,length)$(call tag,AVOID,avoid)$(call tag,SEEDS,seeds)$(call tag,STEPS,steps)
OUT ?= runs/$(patsubst train-%,%,$(@:train=default))$(TAGS)
VARY ?= learning_rate=1e-3,3e-3,1e-2

.PHONY: help train train-paper train-reach train-reach-avoid train-general train-planner sweep \
	baselines figure2 letterworld mazes chains conjunctions worlds field hard-worlds own-loop field-ablation ablation inverse pretrained bench precision gpu test \
	test-integration lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile
	@echo "Training takes LENGTH= AVOID= SEEDS= STEPS= OUT=, and any other flags in ARGS=."

train: $(VENV)/.core ## Reach-7 on new maps, with the default preset
	$(BIN)/dfarl train --out $(OUT) $(FLAGS)

train-paper: $(VENV)/.core ## The paper's agent: reach-7, one map, hindsight
	$(BIN)/dfarl train --preset paper --out $(OUT) $(FLAGS)

train-reach: $(VENV)/.core ## Reach tasks of length LENGTH (7)
	$(BIN)/dfarl train --out $(OUT) --length 7 $(FLAGS)

train-reach-avoid: $(VENV)/.core ## Reach-avoid tasks of length LENGTH (4), avoiding AVOID (2)
	$(BIN)/dfarl train --out $(OUT) --length 4 --avoid 2 $(FLAGS)

train-general: $(VENV)/.core ## One policy for any DFA
	$(BIN)/dfarl train --preset general --out $(OUT) $(FLAGS)

train-planner: $(VENV)/.core ## A planner for any task on any map
	$(BIN)/dfarl train --preset planner --out $(OUT) $(FLAGS)

sweep: $(VENV)/.core ## Seeds x settings, as in VARY="discount=0.9,0.95 width=64,128"
	$(BIN)/dfarl sweep --out $(OUT) $(addprefix --vary ,$(VARY)) --seeds 2 $(FLAGS)

figure2: $(VENV)/.core ## The paper's Figure 2; run it again to resume
	$(BIN)/python experiments/figure2.py --out $(OUT) $(SCALE) $(ARGS)

letterworld: $(VENV)/.core ## The five-formula table, for the shipped policies and any RUNS=
	$(BIN)/python experiments/letterworld.py $(RUNS) $(ARGS)

mazes: $(VENV)/.core ## The planner on new mazes, and trained with slip
	$(BIN)/python -m experiments.mazes --out $(OUT) $(ARGS)

chains: $(VENV)/.core ## Chains of 10 to 20 stages, with and without hazards
	$(BIN)/python -m experiments.chains --out $(OUT) $(ARGS)

conjunctions: $(VENV)/.core ## The shipped policies, or RUNS=, on conjunctions, beside a beam search
	$(BIN)/python -m experiments.conjunctions $(or $(RUNS),planner model-free) $(ARGS)

worlds: $(VENV)/.dev ## Train and score the example worlds, Gymnasium's and gymnax's among them
	$(BIN)/python -m experiments.own_worlds --out $(OUT) $(SCALE) $(ARGS)

baselines: $(VENV)/.dev ## Wall-clock time to success 0.95, beside Stable-Baselines3, which this installs
	$(BIN)/pip install --quiet 'stable-baselines3>=2.9.2'
	$(BIN)/python -m experiments.baselines $(call flag,SEEDS,seeds) $(ARGS)

field: $(VENV)/.core ## FlatWorld, ZoneEnv and never-ending tasks, beside the published agents
	$(BIN)/python -m experiments.field --out $(OUT) $(SCALE) $(ARGS)

hard-worlds: $(VENV)/.core ## Warehouse, Point Zones, Spheres and Conveyor, beside the published agents
	$(BIN)/python -m experiments.hard_worlds --out $(OUT) $(call flag,SEEDS,seeds) $(ARGS)

own-loop: $(VENV)/.core ## The shipped policies in a user's loop, stateful and stateless, beside eval
	$(BIN)/python -m experiments.own_loop $(ARGS)

field-ablation: $(VENV)/.core ## What each part of the learner gives in FlatWorld and ZoneEnv-NM
	$(BIN)/python -m experiments.field_ablation --out $(OUT) $(call flag,STEPS,steps) $(ARGS)

ablation: $(VENV)/.core ## Encoder x relabeler at an equal number of steps
	$(BIN)/python experiments/ablation.py --out $(OUT) $(SCALE) $(ARGS)

inverse: $(VENV)/.core ## Rank 1,000 candidate tasks from demonstrations
	$(BIN)/python experiments/inverse.py $(ARGS)

pretrained: $(VENV)/.core ## Train the shipped policies; ARGS=--install replaces them in the package
	$(BIN)/python -m experiments.pretrained --out $(OUT) $(ARGS)

bench: $(VENV)/.dev ## Speed, beside dfax and dfa-gym
	$(BIN)/python -m experiments.bench $(ARGS)

precision: $(VENV)/.core ## Train and score on a CPU with a GPU's matrix precision
	JAX_PLATFORMS=cpu $(BIN)/python -m experiments.precision --out $(OUT) $(ARGS)

gpu: $(VENV)/.dev ## Check a GPU against the CPU, and time each preset on it
	$(BIN)/python -m experiments.gpu
	DFARL_TEST_PLATFORMS= XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(BIN)/pytest -q -n 4 $(patsubst %,tests/test_%.py,automata networks relabel worlds)

test: $(VENV)/.dev ## Run the tests
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not integration' $(ARGS)

test-integration: $(VENV)/.dev ## Run the slower tests: examples, docs, stored runs, several processes
	$(BIN)/pytest -q -n 2 -m integration $(ARGS)

lint: $(VENV)/.dev ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check dfarl experiments tests
	$(BIN)/mypy

$(VENV)/.core: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.$(if $(CUDA),[cuda])'
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps 'dfax>=0.1.22' 'dfa-gym>=0.2.18'
	@touch $@
