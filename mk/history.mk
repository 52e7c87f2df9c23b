# The speed of queries on a long history. docs/contributing/measurements.md has the method.

# HISTORY is the number of messages. Each million takes about 100 MB under TMPDIR.
HISTORY ?= 1000000

.PHONY: bench-history

bench-history:
	@CGO_ENABLED=0 go test ./test -count=1 -timeout=2h -v -run '^TestQueriesOnALongHistory$$' -history=$(HISTORY)
