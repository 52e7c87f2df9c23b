# The long simulation runs. docs/contributing/simulation.md describes them.

# SEED is the first of the seeds, and 0 chooses one.
CRASHES ?= 100000
CLUSTER_CRASHES ?= 20000
SEED ?= 0

.PHONY: soak soak-sim soak-cluster-sim soak-planted

soak: soak-planted soak-sim soak-cluster-sim soak-power soak-partition soak-fuzz test-limits

# A simulation is sequential, so a second thread would only slow it. Start one soak for each core.
soak-sim:
	CGO_ENABLED=0 go test ./test/sim -run '^TestSimulation$$' -count 1 -cpu 1 -timeout 0 -v -crashes $(CRASHES) -seed $(SEED)
	CGO_ENABLED=0 go test ./test/sim -run 'ReplaysExactly|ChangeNoDigest' -count 1 -cpu 1 -timeout 0 -crashes $$(($(CRASHES) / 50)) -seed $(SEED)

soak-cluster-sim:
	CGO_ENABLED=0 go test ./test/sim -run '^TestClusterSimulation$$' -count 1 -cpu 1 -timeout 0 -v -crashes $(CLUSTER_CRASHES) -seed $(SEED)
	CGO_ENABLED=0 go test ./test/sim -run '^TestAClustersSeedReplays$$' -count 1 -cpu 1 -timeout 0 -crashes $$(($(CLUSTER_CRASHES) / 50)) -seed $(SEED)

soak-planted:
	CGO_ENABLED=0 go test ./test/sim -run '^TestFaultsInTheSourceAreCaught$$' -count 1 -timeout 0 -v -build-faulty
