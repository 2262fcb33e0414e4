# Tools and test servers are fetched once into this cache; see scripts/fetch-tools.
export ETCDPLUS_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcdctl-plus/tools
export PROTOC ?= $(or $(shell command -v protoc),$(ETCDPLUS_TOOLS)/protoc/bin/protoc)
export AWS_EC2_METADATA_DISABLED = true

GO = $(ETCDPLUS_TOOLS)/go-toolchain/bin
SERVERS = etcd-3.3 etcd-3.4 etcd-3.4-early etcd-3.5 etcd-3.6 etcd-3.7 age azurite chromium compressors curl cwrap go-toolchain helm jq kubernetes kubernetes-samples openssh openssl prometheus seaweedfs strace systemd time zstd
SCRIPTS = .ci/run $(wildcard tests/servers/like-bitnami/*) $(filter-out scripts/vm scripts/kubernetes-types,$(wildcard scripts/* scripts/vm/*))

.PHONY: bench build debug demo dist first-half fuzz idle-lint kubernetes-types lint second-half servers test test-full test-hosts

build: $(PROTOC)
	cargo build --locked --release --package etcdctl-plus

# Everything that the tests need, in one build with one set of features.
debug: $(PROTOC)
	cargo build --locked --workspace --all-targets

demo: debug
	scripts/fetch-tools etcd-3.6 etcd-3.7
	scripts/demo

# BENCH picks some of the benchmarks; docs/reference/performance.md lists them.
bench: $(PROTOC)
	scripts/fetch-tools etcd-3.4 etcd-3.5 etcd-3.6 etcd-3.7 age openssh seaweedfs time zstd
	cargo build --locked --release --workspace --bin etcdctl-plus --bench speed
	cargo bench --locked --workspace --bench speed -- $(BENCH)

# HOSTS picks some of debian, containers, kubeadm and statefulset. CONTRIBUTING.md says what it needs.
test-hosts: $(PROTOC)
	scripts/fetch-tools etcd-3.5 etcd-3.6 kubernetes
	binary=$$(scripts/build-static x86_64) && scripts/test-hosts "$$binary" $(HOSTS)

fuzz: $(PROTOC)
	scripts/fuzz $(FUZZ)

# This machine's own comes first.
ARCHITECTURES ?= $(shell uname -m) $(filter-out $(shell uname -m),x86_64 aarch64)
dist: $(PROTOC)
	binaries=$$(for each in $(ARCHITECTURES); do scripts/build-static $$each || exit; done) && scripts/dist $$binaries dist

# The first is the release that scripts/fetch-tools takes the samples from. The others add what has been removed since.
kubernetes-types:
	scripts/fetch-tools go-toolchain
	$(GO)/go -C scripts/kubernetes-types run main.go v0.37.2 v0.34.3 v0.31.0 v0.24.17 >descriptors.new
	mv descriptors.new core/kube/src/objects/descriptors.txt

lint: $(PROTOC)
	scripts/fetch-tools go-toolchain shellcheck
	! $(GO)/gofmt -l scripts/kubernetes-types | grep .
	$(GO)/go -C scripts/kubernetes-types vet main.go
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(ETCDPLUS_TOOLS)/shellcheck/bin/shellcheck --external-sources $(SCRIPTS)
	@# With a second crypto provider in the build, rustls panics when it has to pick one.
	! cargo tree --locked --workspace --prefix none | grep '^ring '

servers:
	scripts/fetch-tools $(SERVERS) $(MORE_SERVERS)

# The tests often wait for servers, so more of them run at once than there are cores. cargo runs one suite at a time,
# so they are split into two halves of about the same length.
FIRST_HALF = changes hosts stores unattended versions
SECOND_HALF = $(filter-out $(FIRST_HALF),$(notdir $(wildcard */tests/*)))
CARGO_TEST = cargo test --locked --workspace --no-fail-fast
test test-full: export RUST_TEST_THREADS ?= 3
test-full: export ETCDPLUS_TEST_FULL = 1
test-full: export MORE_SERVERS = garage minio
test-full: export TEST_FLAGS = -- --include-ignored
test test-full: $(PROTOC)
	@# Fetching partly waits, so it goes on beside the build. The lints take the time that the tests leave idle.
	$(MAKE) servers & fetching=$$!; $(MAKE) debug; built=$$?; wait $$fetching && exit $$built
	$(CARGO_TEST) --doc
	$(MAKE) --jobs --keep-going first-half second-half idle-lint

first-half:
	$(CARGO_TEST) $(addprefix --test=,$(FIRST_HALF)) $(TEST_FLAGS)

second-half:
	$(CARGO_TEST) --lib --bins $(addprefix --test=,$(SECOND_HALF)) $(TEST_FLAGS)

idle-lint:
	CARGO_TERM_QUIET=true nice -n 19 $(MAKE) lint

$(ETCDPLUS_TOOLS)/protoc/bin/protoc:
	scripts/fetch-tools protoc
