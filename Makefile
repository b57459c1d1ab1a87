# Every target sets up what it needs in .venv. See docs/install.md and docs/architecture.md.

PYTHON ?= python3
COMPOSE ?= docker compose

# Names and paths reach the shell through the environment, so spaces, quotes and $ stay text.
$(foreach name,TASK DATASET SUBMISSION,$(eval override $(name) := $$(value $(name))))
export TASK DATASET SUBMISSION
unexport ARGS BENCH_ARGS
MEANWHILE :=
MAKEOVERRIDES :=
INPUTS := $${DATASET:+"--dataset=$$DATASET"} $${SUBMISSION:+"--submission=$$SUBMISSION"}

BIN := .venv/bin
DONE := .venv/done
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
NATIVE := CMakeLists.txt $(shell find pipeline/native)
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: run-task install test test-engines lint bench up compose-env compose-file reference-runs lock
.NOTPARALLEL:

# The pipe carries nothing. It runs both sides at once, and waits for both.
run-task: MEANWHILE = PYTHONPATH=pipeline $(BIN)/python -m nearproof.tools.head_start $(value ARGS) |
run-task: $(DONE)/package
	@$(BIN)/nearproof run "$${TASK:-sift1m}" $(INPUTS) $(value ARGS)

install: $(DONE)/package

test: $(DONE)/package $(DONE)/dev.txt
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup $(value ARGS)

# Not part of CI: it needs root, and its virtual machine is emulated.
test-engines: $(DONE)/package $(DONE)/dev.txt
	$(BIN)/python -m pytest --capture=no --durations=0 tests/engines/vm/check_*.py $(value ARGS)

lint: $(DONE)/dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	PYTHONPATH=pipeline $(BIN)/lint-imports --no-cache

bench: $(DONE)/package $(DONE)/bench.txt
	@$(BIN)/python -m benchmarks $${DATASET:+"$$DATASET"} $(value BENCH_ARGS)

# A task's services are those that bear its name. `up` itself exits with 0 whatever the verdicts.
up:
	@for profile in editions bigann; do \
	        $(COMPOSE) config --services | grep -qxF -- "$${TASK:-setup}" || export COMPOSE_PROFILES=$$profile; done; \
	    all=$$($(COMPOSE) config --services) || exit; \
	    summary=$$(printf '%s\n' $$all | grep -m1 -e -summary$$ || echo summary); \
	    for name in $$all; do case $$name- in "$${TASK:+$$TASK-}"*) set -- "$$@" $$name;; esac; done; \
	    [ $$# -gt 0 ] || { printf 'docker-compose.yml has no task %s\n' "$$TASK" >&2; exit 2; }; \
	    $(COMPOSE) up --no-deps setup "$$@" $$summary && \
	    exit $$($(COMPOSE) ps --all --format '{{.ExitCode}}' $$summary)

compose-env: $(DONE)/package
	@$(BIN)/python -m nearproof.tools.compose env $${TASK:+"$$TASK"} $(INPUTS) $(value ARGS)

compose-file: $(DONE)/package
	$(BIN)/python -m nearproof.tools.compose file

reference-runs: $(DONE)/package
	$(BIN)/python tests/reference/rewrite.py

# Needs uv. Pins stay as they are unless pyproject.toml rules them out, or ARGS=--upgrade.
lock:
	$(LOCK) $(value ARGS) pyproject.toml -o requirements/runtime.txt
	$(LOCK) $(value ARGS) --group build -c requirements/runtime.txt -o requirements/build.txt
	$(LOCK) $(value ARGS) pyproject.toml --extra dev -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) $(value ARGS) pyproject.toml --extra bench -c requirements/runtime.txt -o requirements/bench.txt

$(DONE)/venv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nearproof needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@mkdir -p $(DONE) && touch $@

# pip would compile bytecode on one core, and that of the packages' tests too. Like pip, we pass
# over a file that does not compile.
$(DONE)/%.txt: requirements/%.txt $(DONE)/venv
	$(PIP) --require-hashes --requirement $<
	@$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	@touch $@

$(DONE)/package: $(DONE)/build.txt $(DONE)/runtime.txt pyproject.toml $(NATIVE)
	$(MEANWHILE) $(PIP) --no-deps --no-build-isolation --config-settings 'build-dir=.venv/build' --editable .
	@touch $@
