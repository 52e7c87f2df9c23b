# Benchmarks against a peer broker. docs/contributing/benchmarks.md describes them.

# WORKLOAD is all, or a comma-separated list of names. PEER is a program that starts the peer, the broker
# to compare with. PEER_URL names a running peer instead, and PEER_PID adds its CPU time. With PEER= and
# no PEER_URL, it is left out. VALKEY is a program that starts Valkey, the second peer, and VALKEY= leaves
# that out. PATHS is all, or some of the names in spoor bench paths --help.
WORKLOAD ?= all
PEER ?= bench/rabbitmq.sh
VALKEY ?= bench/valkey.sh
PATHS ?= all
BENCH_DIR ?= bin
BENCH_OUT ?= bin/bench

BENCH_STARTED_PEER = $(if $(PEER),--peer '$(PEER)')
BENCH_PEER = $(if $(PEER_URL),--peer-url '$(PEER_URL)' $(if $(PEER_PID),--peer-pid $(PEER_PID)),$(BENCH_STARTED_PEER))
BENCH_VALKEY = $(if $(VALKEY),--valkey '$(VALKEY)')

# A target bench-NAME saves NAME.txt and NAME.json, and a sweep NAME.svg too.
BENCH_SAVED = $(BENCH_OUT)/$(@:bench-%=%)
BENCH_COMMON = --dir '$(BENCH_DIR)' --save '$(BENCH_SAVED)' $(BENCH_FLAGS)
BENCH_PLOT = bin/plot $(@:bench-%=%) '$(BENCH_SAVED).json' '$(BENCH_SAVED).svg'

.PHONY: bench bench-tools bench-rates bench-paths bench-queries bench-scale bench-latency \
	bench-prefetch bench-fsync bench-perftest bench-endure bench-generator bench-cluster lint-plot test-valkey

# The benchmarks run one at a time, even with -j.
bench:
	@$(MAKE) --no-print-directory -j1 bench-rates bench-paths bench-queries bench-scale bench-latency
	@sed -n '/^Rates /,$$p' '$(BENCH_OUT)/rates.txt'
	@cat '$(BENCH_OUT)/paths.txt' '$(BENCH_OUT)/queries.txt' '$(BENCH_OUT)/scale.txt'
	@echo 'Throughput against latency: $(BENCH_OUT)/latency.svg'

bench-tools: build
	@mkdir -p '$(BENCH_OUT)'

bench-rates: bench-tools
	@bin/spoor bench compare --workload $(WORKLOAD) --duration 2s $(BENCH_PEER) $(BENCH_VALKEY) $(BENCH_COMMON)

bench-paths: bench-tools
	@bin/spoor bench paths --path $(PATHS) $(BENCH_STARTED_PEER) $(BENCH_VALKEY) $(BENCH_COMMON)

bench-queries: bench-tools
	@bin/spoor bench queries $(BENCH_COMMON)

# RabbitMQ is installed first, so that the installation does not count towards its start-up time.
bench-scale: bench-tools
	@$(if $(filter bench/rabbitmq.sh,$(PEER)),$(PEER) install)
	@bin/spoor bench scale $(BENCH_STARTED_PEER) $(BENCH_COMMON)

bench-latency: bench-tools bin/plot
	@bin/spoor bench compare --workload paced --duration 1500ms $(BENCH_PEER) \
		--sweep rate=2000,5000,10000,20000,40000,80000,120000,160000,240000 $(BENCH_COMMON)
	@$(BENCH_PLOT)

bench-prefetch: bench-tools bin/plot
	@bin/spoor bench compare --duration 1s --depth 3000 $(BENCH_PEER) --peer-queue-types quorum \
		--sweep prefetch=1,3,10,30,100,300,1000 $(BENCH_COMMON)
	@$(BENCH_PLOT)

bench-fsync: bench-tools bin/plot
	@bin/spoor bench compare --workload waiting-1 --duration 1s --slow-sync 5ms --prefetch 1000 \
		--sweep publishers=1,4,16,64,256 $(BENCH_COMMON)
	@$(BENCH_PLOT)

bench-perftest: bench-tools bin/perftest
	@bin/spoor bench compare --perftest 'bin/perftest/*' --duration 8s $(BENCH_PEER) $(BENCH_COMMON)

bench-cluster: bench-tools
	@bin/spoor bench cluster --duration 5s $(BENCH_STARTED_PEER) $(BENCH_COMMON)

bench-endure: bench-tools
	@bin/spoor bench endure $(BENCH_COMMON)

bench-generator:
	@CGO_ENABLED=0 go test -run '^$$' -bench Generator ./bench $(BENCH_FLAGS)

test-valkey:
	bench/valkey.sh install
	CGO_ENABLED=0 go test -tags valkey -count=1 -run Valkey ./bench

# The plotter is a separate module, which ./... does not include.
lint: lint-plot
lint-plot: $(GOLANGCI_LINT)
	cd bench/plot && '$(abspath $(GOLANGCI_LINT))' run ./...

bin/plot: $(wildcard bench/plot/*)
	CGO_ENABLED=0 go build -C bench/plot -trimpath -o '$(CURDIR)/$@' .

bin/perftest: bench/perftest/pom.xml
	rm -rf $@
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory='$(CURDIR)/$@'
