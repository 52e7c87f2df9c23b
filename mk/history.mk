# The speed of queries on a long history. docs/contributing/measurements.md has the method.

# HISTORY is the number of messages. Each million takes about 100 MB under TMPDIR.
HISTORY ?= 1000000
# FAILURES is the number of dead letters. In the second run, one in SPREAD messages dies.
FAILURES ?= 100000
SPREAD ?= 10

MEASURE := CGO_ENABLED=0 go test ./test -count=1 -timeout=2h -parallel=1 -v

.PHONY: bench-history bench-failures bench-flow bench-plots

bench-history:
	@$(MEASURE) -run '^TestQueriesOnALongHistory$$' -history=$(HISTORY)

bench-failures:
	@$(MEASURE) -run '^TestGroupingManyFailures$$' -failures=$(FAILURES) -spread=$(SPREAD)

bench-flow:
	@$(MEASURE) -run '^TestFlowsInALongHistory$$' -flows=$(HISTORY)

bench-plots:
	@$(MEASURE) -run '^TestPlotsOfALongHistory$$' -plot-history=$(HISTORY)
