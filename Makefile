# The everyday commands. CMake does the building; CONTRIBUTING.md describes each target.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
# A regular expression that picks tests by name, and the files to format or lint.
TESTS ?= .
FILES ?=

MAKEFLAGS += --no-print-directory
need := scripts/install-packages.sh
configure = CMAKE_GENERATOR=Ninja cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS)
run_tests = python3 scripts/run_tests.py $(1) --parallel $(JOBS) -R '$(TESTS)'
# The distribution's own, which sees the distribution's modules.
system_python := $(firstword $(wildcard /usr/bin/python3) python3) -B

.PHONY: all configure demo test test-asan test-tsan bench bench-docs format lint clean

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS)

configure:
	@$(need) build
	@test -f $(BUILD)/CMakeCache.txt -a -z "$(CMAKE_FLAGS)" || $(call configure,$(BUILD))

demo:
	@$(need) build demo
	@$(MAKE) configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target anyrdma_cli anyrdma_preload
	@scripts/demo.sh $(BUILD)/bin/anyrdma

test:
	@$(need) build demo test
	@$(MAKE) all
	@$(call run_tests,$(BUILD)) -LE long

test-asan:
	@$(need) build demo test
	@$(MAKE) all BUILD=$(BUILD)-asan CMAKE_FLAGS=-DANYRDMA_SANITIZE=address,undefined
	@$(call run_tests,$(BUILD)-asan) -LE 'long|nosan'

test-tsan:
	@$(need) build demo test
	@$(MAKE) all BUILD=$(BUILD)-tsan CMAKE_FLAGS=-DANYRDMA_SANITIZE=thread
	@$(call run_tests,$(BUILD)-tsan) -L threads -LE 'long|nosan'

# ROWS=REGEX picks rows by name; BENCH_FLAGS=--quick gives rough figures fast.
bench:
	@$(need) build demo bench
	@$(MAKE) all
	@$(system_python) bench/run.py --build $(BUILD) $(BENCH_FLAGS) '$(ROWS)'

bench-docs:
	@$(system_python) bench/report.py $(BUILD)/bench/results.json

format:
	@$(need) lint
	@scripts/lint.sh --format $(FILES)

lint:
	@$(need) build lint
	@$(MAKE) configure
	@BUILD=$(BUILD) JOBS=$(JOBS) scripts/lint.sh $(FILES)

clean:
	rm -rf $(BUILD) $(BUILD)-*
