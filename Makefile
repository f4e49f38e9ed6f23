# The everyday commands, described in CONTRIBUTING.md and docs/testing.md. CMake does the building.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
# A regular expression that picks tests by name, and the files to format or lint.
TESTS ?= .
FILES ?=

MAKEFLAGS += --no-print-directory
need := scripts/install-packages.sh
configure = CMAKE_GENERATOR=Ninja cmake -S . -B $(1) --log-level=WARNING $(CMAKE_FLAGS)
run_tests = python3 scripts/run_tests.py $(1) --parallel $(or $(2),$(JOBS)) -R '$(TESTS)'
# The distribution's own, which sees the distribution's modules.
system_python := $(firstword $(wildcard /usr/bin/python3) python3) -B

.PHONY: all configure demo test test-asan test-tsan bench bench-docs format lint clean
.PHONY: test-clang test-aarch64 test-minimal-root coverage record-interface install package
.PHONY: test-apps bench-counts
.PHONY: test-verbs test-wire conformance soak fuzz test-interop test-differential

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS)

# Again after any package is installed, because the MPI programs are built only where MPI is found.
configure:
	@$(need) build
	@test $(BUILD)/build.ninja -nt /var/lib/dpkg/status -a -z "$(CMAKE_FLAGS)" || \
		$(call configure,$(BUILD))

demo:
	@$(need) build demo
	@$(MAKE) configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target anyrdma_cli anyrdma_preload
	@scripts/demo.sh $(BUILD)/bin/anyrdma

test:
	@$(need) build demo package test
	@$(MAKE) all
	@$(call run_tests,$(BUILD)) -LE long

test-apps:
	@$(need) build demo test apps
	@$(MAKE) all
	@export APPS_OPTIONS='$(OPTIONS)'; $(call run_tests,$(BUILD)) -L apps

test-asan:
	@$(need) build demo package test
	@$(MAKE) all BUILD=$(BUILD)-asan CMAKE_FLAGS=-DANYRDMA_SANITIZE=address,undefined
	@$(call run_tests,$(BUILD)-asan) -LE 'long|nosan|uninstrumented'

test-tsan:
	@$(need) build demo package test
	@$(MAKE) all BUILD=$(BUILD)-tsan CMAKE_FLAGS=-DANYRDMA_SANITIZE=thread
	@$(call run_tests,$(BUILD)-tsan) -L threads -LE 'long|nosan|uninstrumented'

# Every case of tests/verbs on every link and data path, up to the limits.
test-verbs:
	@$(need) build test
	@$(MAKE) all
	@$(call run_tests,$(BUILD)) -R '^verbs\.long\.'

# The wire's long tests: the simulator's 10,000 runs, and rdma-core's tests as packets.
test-wire:
	@$(need) build test
	@$(MAKE) all
	@$(call run_tests,$(BUILD)) -R '^(wire\.simulation_long|conformance\.wire)$$'

conformance:
	@$(need) build test
	@$(MAKE) all
	@ANYRDMA=$(abspath $(BUILD))/bin/anyrdma PYTHONPATH=tests/support \
		$(system_python) tests/conformance/run.py

# The soaks run side by side, each for this long, beside so many busy loops.
SOAK_SECONDS ?= 1800
SOAK_BUSY_LOOPS ?= 4
soak:
	@$(need) build test
	@$(MAKE) all
	@VERBS_TEST_SECONDS=$(SOAK_SECONDS) scripts/beside-busy-loops.sh $(SOAK_BUSY_LOOPS) \
		$(call run_tests,$(BUILD),16) -L soak --verbose

# Each fuzzer that TESTS picks runs for this long.
FUZZ_SECONDS ?= 60
fuzz:
	@$(need) build fuzz
	@$(MAKE) configure BUILD=$(BUILD)-fuzz \
		CMAKE_FLAGS='-DCMAKE_C_COMPILER=clang -DANYRDMA_SANITIZE=fuzzer-no-link,address,undefined'
	@cmake --build $(BUILD)-fuzz --parallel $(JOBS) --target fuzzers
	@scripts/fuzz.sh $(BUILD)-fuzz $(FUZZ_SECONDS) '$(TESTS)'

# Against Linux Soft-RoCE, in a QEMU guest.
test-interop:
	@$(need) build demo test interop
	@$(MAKE) all
	@ANYRDMA=$(abspath $(BUILD))/bin/anyrdma $(system_python) tests/support/guest.py prepare
	@$(call run_tests,$(BUILD)) -L interop

test-differential:
	@$(need) build demo test interop
	@$(MAKE) all
	@ANYRDMA=$(abspath $(BUILD))/bin/anyrdma $(system_python) tests/support/guest.py prepare
	@$(call run_tests,$(BUILD),1) -L differential --verbose

# ROWS=REGEX picks rows by name; BENCH_FLAGS=--quick gives rough figures fast.
bench:
	@$(need) build demo bench counts
	@$(MAKE) all
	@$(system_python) bench/run.py --build $(BUILD) $(BENCH_FLAGS) '$(ROWS)'

bench-counts:
	@$(need) build counts
	@$(MAKE) all
	@$(system_python) bench/counts.py --build $(BUILD) $(BENCH_FLAGS)

bench-docs:
	@$(system_python) bench/report.py $(BUILD)/bench/results.json

test-clang:
	@$(need) portability
	@$(MAKE) test BUILD=$(BUILD)-clang CMAKE_FLAGS=-DCMAKE_C_COMPILER=clang

test-aarch64:
	@$(need) build portability
	@JOBS=$(JOBS) scripts/test-aarch64.sh $(BUILD)-aarch64

test-minimal-root:
	@$(need) portability
	@scripts/test-minimal-root.sh JOBS=$(JOBS) TESTS='$(TESTS)'

coverage:
	@$(need) build demo package test coverage
	@$(MAKE) all BUILD=$(BUILD)-coverage CMAKE_FLAGS=-DANYRDMA_COVERAGE=ON
	@find $(BUILD)-coverage -name '*.gcda' -delete
	-@GCOV_ERROR_FILE=/dev/null $(call run_tests,$(BUILD)-coverage) -LE 'long|uninstrumented'
	@gcovr --filter src/ --gcov-ignore-parse-errors --txt --print-summary -j $(JOBS) \
		--html-details $(BUILD)-coverage/coverage.html $(BUILD)-coverage/src

record-interface: all
	@ANYRDMA=$(abspath $(BUILD))/bin/anyrdma PYTHONPATH=tests/support \
		$(system_python) -B tests/interface/test_interface.py --record

install: all
	@$(need) package
	@DESTDIR='$(DESTDIR)' cmake --install $(BUILD) --prefix '$(PREFIX)'
	@test -n '$(DESTDIR)' || test "$$(id -u)" != 0 || ldconfig

package: all
	@$(need) package
	@cd $(BUILD) && cpack

format:
	@$(need) lint
	@scripts/lint.sh --format $(FILES)

lint:
	@$(need) build lint
	@$(MAKE) configure
	@BUILD=$(BUILD) JOBS=$(JOBS) scripts/lint.sh $(FILES)

clean:
	rm -rf $(BUILD) $(BUILD)-*
