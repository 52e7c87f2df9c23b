# Long storage runs, and tests on a real small disk. docs/operations.md has the figures.

# The soak writes TIMES the size limit of LIMIT MiB, at RATE MB/s (0 is as fast as it goes).
RETENTION_LIMIT ?= 128
RETENTION_TIMES ?= 20
RETENTION_RATE ?= 0
# A tmpfs needs only user namespaces. ext4 needs root and a loop device.
FILE_SYSTEM ?= tmpfs

.PHONY: soak-retention test-full-disk bench-storage

soak-retention:
	CGO_ENABLED=0 go test ./test -run '^TestRetentionSoak$$' -count 1 -timeout 0 -v \
		-retention-limit $(RETENTION_LIMIT) -retention-times $(RETENTION_TIMES) -retention-rate $(RETENTION_RATE)

# The mounts are made in a namespace that ends with the tests.
test-full-disk:
	CGO_ENABLED=0 go test ./test -run '^TestFullDisk' -count 1 -v \
		-exec 'unshare --mount $(if $(filter 0,$(shell id -u)),,--map-root-user)' -file-system $(FILE_SYSTEM)

bench-storage:
	CGO_ENABLED=0 go test ./internal/retention -run '^$$' -bench Archive -benchtime 1x
	CGO_ENABLED=0 go test ./internal/retention -run '^$$' -bench Cost -benchtime 3x
