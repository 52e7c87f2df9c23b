# Real power cuts, tests of the resource limits, and the fuzzers.

# CUTS is for each filesystem. The long loads let checkpoints and the archive get under way before a cut.
CUTS ?= 100
LONG_CUTS ?= 5
POWER_DIR ?= bin
FUZZTIME ?= 10m

.PHONY: soak-power test-limits test-limits-quick bench-bystander soak-fuzz

# It needs Linux, root, e2fsprogs and xfsprogs.
soak-power: build
	CGO_ENABLED=0 go test ./bench ./bench/crash -run '^TestPower' -count 1 -power
	bin/spoor bench crash --dir '$(POWER_DIR)' --filesystem ext4,xfs --cuts $(CUTS) --load 500ms
	bin/spoor bench crash --dir '$(POWER_DIR)' --filesystem ext4,xfs --cuts $(LONG_CUTS) --load 12s

# CASE selects cases by name, and skips the tests outside TestCases.
LIMITS = CGO_ENABLED=0 go test -tags limits -count 1 -timeout 0 ./test/limits $(LIMITS_FLAGS)

test-limits:
	$(LIMITS) -v -run '$(if $(CASE),^TestCases$$//($(CASE)))'

test-limits-quick:
	$(LIMITS) -v -run '^TestCases$$/tenth/($(CASE))'

bench-bystander:
	$(LIMITS) -run '^$$' -benchtime 1x -bench 'Bystander/(^Idle|$(CASE))'

# The fuzzers run one at a time, since each uses every core. FUZZ selects them by name.
FUZZ ?= .
soak-fuzz:
	@set -e; for fuzzer in $$(grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' . | sed 's|/[^/]*:func |:|' | grep -e '$(FUZZ)'); do \
		echo "$$fuzzer"; \
		CGO_ENABLED=0 go test "$${fuzzer%:*}" -run '^$$' -fuzz "^$${fuzzer#*:}$$" -fuzztime $(FUZZTIME); \
	done
