# Backup tests against a real S3 server, which micromamba installs from conda-forge, and with damage and a
# crash at every possible point instead of a sample.

SEAWEEDFS_VERSION := 4.18
WEED := bin/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed

.PHONY: test-s3 test-backup-thorough

test-s3: $(WEED)
	CGO_ENABLED=0 SPOOR_TEST_WEED=$(CURDIR)/$(WEED) go test -count=1 -v -run TestBackupToS3 ./test

test-backup-thorough:
	CGO_ENABLED=0 go test -count=1 -timeout 60m ./recovery/backup -thorough

$(WEED):
	micromamba create --yes --quiet --prefix $(CURDIR)/bin/seaweedfs-$(SEAWEEDFS_VERSION) --override-channels --channel conda-forge seaweedfs=$(SEAWEEDFS_VERSION)
