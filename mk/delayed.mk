# What many delayed messages cost. docs/contributing/measurements.md has the figures. It needs Linux.

DELAYED ?= 2000000

.PHONY: bench-delayed

bench-delayed:
	@CGO_ENABLED=0 go test ./test -count=1 -timeout=2h -v -run '^TestTheCostOfManyDelayedMessages$$' -delayed=$(DELAYED)
