# A local cluster to try out, and tests of real nodes under network faults.

CLUSTER_DIR ?= spoor-cluster
# SEED repeats the faults of an earlier run, and 0 chooses one.
ROUNDS ?= 100
SEED ?= 0

.PHONY: cluster test-partition soak-partition

# Ctrl-C reaches the nodes directly, so it is not forwarded: a second signal would end them before they
# had stopped cleanly.
cluster: build
	@bin/spoor cluster certify --dir '$(CLUSTER_DIR)/certs' 127.0.0.1 >/dev/null
	@trap 'wait; exit 0' INT; trap 'kill $$nodes; wait; exit 0' TERM; \
	for n in 2 3 4; do \
		bin/spoor serve --data '$(CLUSTER_DIR)'/567$$n --amqp 127.0.0.1:567$$n --http 127.0.0.1:1567$$n \
			--cluster 127.0.0.1:2567$$n --cluster-peers 127.0.0.1:25672,127.0.0.1:25673,127.0.0.1:25674 \
			--cluster-ca '$(CLUSTER_DIR)/certs/ca.pem' \
			--cluster-cert '$(CLUSTER_DIR)/certs/127.0.0.1.pem' --cluster-key '$(CLUSTER_DIR)/certs/127.0.0.1.key' & \
		nodes="$$nodes $$!"; \
	done; \
	echo "Try bin/spoor cluster status --data $(CLUSTER_DIR)/5672. The nodes are the processes$$nodes, and Ctrl-C stops them."; \
	wait

# These two need Linux, root and iproute2.
test-partition:
	CGO_ENABLED=0 go test -tags partition -count 1 -v ./test/partition -skip 'LongTimeout|CannotCall' -seed $(SEED)

soak-partition:
	CGO_ENABLED=0 go test -tags partition -count 1 -timeout 0 -v ./test/partition -rounds $(ROUNDS) -seed $(SEED)
