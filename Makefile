# docs/development.md explains these targets and what they install.

SHELL := bash
CARGO ?= cargo
WEIR_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
TARGET := $(or $(CARGO_TARGET_DIR),target)

DATA ?= $(WEIR_TEST_DATA)/traces
WEEKS := $(TARGET)/weeks$(if $(BACKWARDS),-backwards)

export CARGO WEIR_CACHE
export PATH := $(WEIR_CACHE)/bin:$(WEIR_CACHE)/python/bin:$(PATH)

.PHONY: help demo demo-local test lint test-rust test-alerts test-cluster test-install build images bench-hpa \
	bench-capacity bench-history bench-weeks bench-sensitivity
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' Makefile

demo: ## Serve a real model on a throwaway cluster, and watch it scale
	@scripts/demo.sh

demo-local: ## One engine and its sidecar under a burst: no cluster, no root
	@scripts/demo-local.sh

test: lint test-rust test-alerts test-cluster ## All linters and all tests

lint: ## Formatters and linters
	scripts/install.sh clients linters python
	cargo fmt --all --check
	shellcheck .ci/run $$(find e2e scripts -name '*.sh')
	actionlint
	helm lint --strict charts/weir
	ruff check .
	ruff format --check .
	mypy .
	scripts/check_autoscaler.py
	cargo deny --locked check licenses bans sources
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings

test-rust: build ## The crates' tests
	scripts/install.sh clients chat-model embedding-model compiler nvrtc
	LD_LIBRARY_PATH="$(WEIR_CACHE)/nvrtc/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
		$(CARGO) test --workspace --locked

test-alerts: ## The alert rules, under promtool
	scripts/install.sh promtool
	promtool test rules dashboards/alerts.test.yaml

test-cluster: build ## The tests on the embedded cluster, or with CLUSTER_TYPE=kind
	e2e/run.sh

test-install: ## Check that `cargo install --git` gives working programs (a whole release build)
	e2e/cargo-install.sh

build: ## Every binary and test, in the dev profile
	$(CARGO) build --workspace --all-targets --locked

images: ## Pack the release images into target/images, with no container engine
	$(CARGO) build --release --locked
	scripts/images.sh "$(TARGET)/release" "$(TARGET)/images" weir weir-engine weir-engine-cuda

bench-hpa: build ## Replay one burst against Weir and against the real HPA
	e2e/run.sh python -m benchmarks.hpa_comparison

bench-capacity: build ## Compare the capacity that is learned with a real engine's throughput
	e2e/run.sh python -m benchmarks.capacity

bench-history: build ## Compare the cost by a Prometheus history with the cost by its trace
	scripts/install.sh python prometheus promtool
	rm -rf "$(TARGET)/history"
	PYTHONPATH=e2e python -m benchmarks.history "$(TARGET)/debug" "$(TARGET)/history/week" week
	PYTHONPATH=e2e python -m benchmarks.history "$(TARGET)/debug" "$(TARGET)/history/replay" replay "$(DATA)"

bench-weeks: ## Simulate three weeks under Weir and its peers; ROWS="keda weir" runs only those
	scripts/install.sh python
	sim/benchmark/week_workloads.py "$(DATA)" "$(WEEKS)" $(if $(BACKWARDS),--backwards)
	$(CARGO) build --release --locked --package weir
	sim/benchmark/weeks.py "$(WEEKS)" --weir "$(TARGET)/release/weir" $(if $(ROWS),--rows $(ROWS))

bench-sensitivity: ## Halve and double each of the autoscaler's constants, on half of each week
	scripts/install.sh python
	sim/benchmark/week_workloads.py "$(DATA)" "$(TARGET)/half-weeks" --days 3.5
	sim/benchmark/sensitivity.py "$(TARGET)/half-weeks"
