# The lab needs root. K0S=<path or version> runs it on real k0s, and K0SCTL=<path> adds k0sctl to the benchmark.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E)
HOST := $(shell rustc -vV | sed -n 's/^host: //p')
LAB_CARGO := CARGO_TARGET_$(shell echo $(HOST) | tr a-z- A-Z_)_RUNNER='$(AS_ROOT) env' cargo
# A Linux release is linked with musl, so that it runs on any distribution.
RELEASE_TARGET := $(subst -linux-gnu,-linux-musl,$(HOST))
SCRIPTS := .ci/run packaging/* tests/lab/lab tests/lab/demo tests/lab/*.sh tests/lab/image/host-setup tests/lab/image/kube-program templates/scripts/*.sh

.PHONY: demo test unit lab lab-core lab-prepare lab-production lab-drains bench lint build man release

demo: build
	$(AS_ROOT) tests/lab/demo

# The lab waits much of the time, and the simulation takes what processor time it leaves.
# WHOLE_LAB=1 runs every suite, and not only the core ones.
test: build
	$(MAKE) --jobs 2 unit $(if $(WHOLE_LAB),lab,lab-core)

unit: build
	nice -n 19 cargo test --locked --lib --test cli -- --skip on_a_lab_host

lab-prepare: build
	$(AS_ROOT) tests/lab/lab prepare
	@echo "The lab runs $(if $(K0S),real k0s: $(K0S),the k0s stand-in)."

lab-core: lab-prepare
	$(LAB_CARGO) test --locked --test lab -- --core

lab: lab-prepare
	$(LAB_CARGO) test --locked --lib -- on_a_lab_host::$(ONLY)
	$(LAB_CARGO) test --locked --test lab -- $(ONLY)

lab-production: lab-prepare
	$(if $(K0S),,$(error this needs real k0s: K0S=<path>))
	$(LAB_CARGO) test --locked --test lab -- --production $(ONLY)

# `make lab` runs a few of these cases. DRAIN_SEED is the first seed.
lab-drains: lab-prepare
	DRAIN_CASES=$(or $(DRAIN_CASES),300) $(LAB_CARGO) test --locked --lib -- on_a_lab_host::generated

bench: build
	cargo build --locked --release
	MUSTER=$(CURDIR)/target/release/muster $(AS_ROOT) target/debug/examples/bench $(ONLY)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck -x $(SCRIPTS)

build:
	cargo test --locked --no-run

man:
	cargo run --locked --release -- completion --man target/man

# Builds what a release publishes for this machine's system, in target/dist. On Linux it needs musl-gcc.
# MUSTER_REPOSITORY=<URL> is where the install script downloads from, and where errors link to the runbook.
release:
	rustup target add $(RELEASE_TARGET)
	$(if $(findstring musl,$(RELEASE_TARGET)),CC_$(subst -,_,$(RELEASE_TARGET))=musl-gcc) cargo build --locked --release --target $(RELEASE_TARGET)
	rm -rf target/dist
	packaging/pack target/$(RELEASE_TARGET)/release/muster target/dist
