# `make help` lists the targets. Servers and tools are installed into .tools.

# CONDA_CREATE FOLDER PACKAGE... installs packages from conda-forge.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
CONDA_CREATE = $(or $(CONDA),$(error $@ needs micromamba, mamba or conda on PATH)) create -q -y --override-channels -c conda-forge -p

ENGINES := .tools/redis-8.8/bin/redis-server .tools/redis-7.2/bin/redis-server .tools/valkey-9.1/bin/valkey-server
STORE := .tools/seaweedfs/bin/weed
LINTER := .tools/lint/bin/golangci-lint
SHELLCHECK := .tools/shellcheck/bin/shellcheck

# FULL=1 tests on every engine and with the race detector, as CI does. Without that the tests mostly wait for servers, so
# more fit side by side. The linters include vet.
GO_TEST := go test $(if $(FULL),-race,-short -p 4) -vet=off -timeout 30m
# The operator, for which Kubernetes' libraries take minutes to build, and other languages' clients have their own targets.
PACKAGES = $(shell go list ./... | grep -Ev '/(operator|deploy|cmd/bitspan-operator|e2e/kube|e2e/clients)(/|$$)')
SOAK ?= 10m

.PHONY: help build run servers test test-operator test-clients simulate test-arm64 soak bench lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/bitspan
	go build -o bin/bitspan ./cmd/bitspan

run: build ## Start a local cluster and a proxy; pass flags in ARGS
	@server=$$(scripts/find-server) && exec bin/bitspan dev --server "$$server" $(ARGS)

servers: $(ENGINES) $(STORE) ## Install the servers that the tests use

.tools/redis-8.8/bin/redis-server:
	$(CONDA_CREATE) $(CURDIR)/.tools/redis-8.8 redis-server=8.8
.tools/redis-7.2/bin/redis-server:
	$(CONDA_CREATE) $(CURDIR)/.tools/redis-7.2 redis-server=7.2
.tools/valkey-9.1/bin/valkey-server:
	$(CONDA_CREATE) $(CURDIR)/.tools/valkey-9.1 valkey-server=9.1
$(STORE):
	$(CONDA_CREATE) $(CURDIR)/.tools/seaweedfs seaweedfs=4.18
$(LINTER):
	$(CONDA_CREATE) $(CURDIR)/.tools/lint golangci-lint=2.12
.tools/python/bin/django-admin:
	$(CONDA_CREATE) $(CURDIR)/.tools/python python=3.12 redis-py=7.4 rq=2.4 celery=5.6 django=5.2 ruff
e2e/clients/node/node_modules: e2e/clients/node/package-lock.json
	cd $(@D) && npm ci --no-audit --no-fund
$(SHELLCHECK):
	$(CONDA_CREATE) $(CURDIR)/.tools/shellcheck shellcheck

test: ## Test the proxy on real servers; FULL=1 adds the other engines and the race detector
ifneq ($(CONDA),)
test: $(ENGINES)
endif
ifneq ($(CONDA)$(wildcard $(ENGINES))$(TEST_REDIS_8_8),)
test:
	@$(GO_TEST) $(PACKAGES)
else
test:
	@scripts/test-with-one-server "$(GO_TEST)" $(PACKAGES)
endif

test-operator: servers ## Test the operator and its agent, with no Kubernetes
	go test -vet=off ./operator/... ./deploy/... ./cmd/bitspan-operator

test-clients: servers .tools/python/bin/django-admin e2e/clients/node/node_modules ## Run the clients of Python, Node.js and Ruby; needs npm, and Debian's ruby-sidekiq
	.tools/python/bin/ruff check --no-cache e2e/clients/python
	$(GO_TEST) -count 1 ./e2e/clients

simulate: ## Drive the operator's decisions and the proxies' protocol through random faults; HISTORIES says how many
	go test ./operator/step -run History -histories $(or $(HISTORIES),2000)
	go test ./proxy/hold/protocol -run History -timeout 0 -histories $(or $(HISTORIES),20000)

test-arm64: ## Test the arm64 kernels under qemu-user
	GOARCH=arm64 go test -exec qemu-aarch64 ./internal/bitmap

soak: servers ## Run each chaos test for SOAK on each engine, with a new seed
	go test $(if $(FULL),-race) -timeout 0 -count 1 -p 1 -v ./e2e/faults ./e2e/atomic -run TestChaos -chaos.time $(SOAK) -chaos.seed $(or $(SEED),$(shell date +%s))

BENCH = go test -timeout 0 -run '^$$' -bench . -benchtime 1x
bench: servers e2e/clients/node/node_modules ## Take the figures of docs/performance.md, which describes PEER, ONLY and CHART
	$(BENCH) ./e2e/bench/commands -args $(if $(PEER),-peer '$(PEER)') $(if $(ONLY),-only '$(ONLY)')
	$(BENCH) ./e2e/bench/classes -args $(if $(CHART),-chart '$(abspath $(CHART))')
	$(BENCH) -p 1 ./e2e/bench/bitop ./e2e/bench/import ./e2e/clients ./operator/agent

lint: $(LINTER) $(SHELLCHECK) ## Lint the Go code (go vet is among the linters) and the shell scripts
	$(LINTER) run --allow-parallel-runners
	$(SHELLCHECK) $$(git grep -lE '^#!.*\b(ba)?sh$$')

include deploy/kube.mk
