# Every target sets up $(VENV) first. A machine needs Python 3.11 or later, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
TESTS ?= tests
TEST_GROUP ?= test
FUZZ_SECONDS ?= 120

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check
# An editable install lists the source files, so it is redone when a folder gains one, as well as when the C changes.
BUILD_INPUTS := pyproject.toml CMakeLists.txt \
	$(shell find src profiling_spec -name __pycache__ -prune -o \( -name '*.[ch]' -o -name __init__.py \) -print)

# Without cached bytecode, every program that a test or benchmark starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-setup soak sanitize fuzz test-gpu chromium opencl lint bench package-check install clean
.PRECIOUS: $(VENV)/.group-%

demo: install
	$(BIN)/profspec run --profile-config cpu_light -q -f -o demo.pspec examples/word_counts.py
	$(BIN)/profspec report demo.pspec

test: test-setup
	$(BIN)/python -m pytest -q -n 2 $(TESTS)

test-setup: install $(VENV)/.group-$(TEST_GROUP) opencl

# Large, so only for a run that includes their tests.
ifneq ($(filter tests tests/ tests/exports%,$(TESTS)),)
test-setup: $(VENV)/.group-judges $(VENV)/judges/fetched
endif
ifneq ($(filter tests tests/ tests/html%,$(TESTS)),)
test-setup: $(VENV)/.group-test-html chromium
endif
ifneq ($(filter tests tests/ tests/device%,$(TESTS)),)
test-setup: $(VENV)/.group-test-device
endif
ifneq ($(filter tests tests/ tests/processes% tests/hosts%,$(TESTS)),)
test-setup: $(VENV)/.group-test-ml
endif
ifneq ($(filter tests tests/ tests/runtimes%,$(TESTS)),)
test-setup: $(VENV)/.group-test-ml $(VENV)/.group-test-runtimes
endif
ifneq ($(filter tests tests/ tests/importing% tests/release%,$(TESTS)),)
test-setup: $(VENV)/.group-test-ml $(VENV)/.group-test-runtimes $(VENV)/.group-judges
endif

$(VENV)/judges/fetched: $(VENV)/.created tests/exports/fetch-judges
	tests/exports/fetch-judges $(@D)

# Real kernels on an NVIDIA GPU, compared with CUDA's events and with torch.profiler.
test-gpu: install $(VENV)/.group-gpu
	$(BIN)/python -m pytest -q tests/device/on_gpu.py

# Ten minutes of the example service with forks, threads and sessions coming and going; then 200 SIGKILLs.
soak: install $(VENV)/.group-test
	$(BIN)/python stress/soak.py
	$(BIN)/python stress/kills.py

sanitize: install $(VENV)/.group-test
	.ci/sanitize $(BIN)/python address
	.ci/sanitize $(BIN)/python thread

chromium:
	@.ci/provide-chromium

# An input that finds a fault is left in build/fuzz; `fuzz/run.py HARNESS FILE` replays it.
fuzz: install $(VENV)/.group-fuzz
	for harness in bundle_bytes bundle_records importers; do \
		$(BIN)/python fuzz/run.py $$harness -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

opencl:
	@.ci/provide-opencl

lint: install $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# profspec is installed as its peers are, from a wheel: an editable install's import hook slows every start.
bench: $(addprefix $(VENV)/.group-,test bench test-ml test-runtimes test-device) opencl
	@rm -f $(VENV)/.installed
	$(INSTALL) .
	benchmarks/provide-python-315 $(VENV)/python-315
	PEERS_PYTHON_315=$(abspath $(VENV))/python-315/bin/python $(BIN)/python benchmarks/run.py

package-check:
	PYTHON=$(PYTHON) .ci/check-packages

install: $(VENV)/.installed

clean:
	rm -rf $(VENV) build dist demo.pspec

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit("profspec needs Python 3.11 or later: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	@touch $@

$(VENV)/.installed: $(VENV)/.created $(BUILD_INPUTS)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.group-%: $(VENV)/.created pyproject.toml
	$(INSTALL) --group $*
	@touch $@
