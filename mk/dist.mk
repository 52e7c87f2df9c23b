# The release: archives, Debian packages and their checksums, in dist/. It needs Linux, git and GNU tar.
# docs/contributing/releases.md describes them.

NFPM_VERSION := v2.48.0
NFPM := bin/nfpm-$(NFPM_VERSION)

PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

# 1.2.3 at the tag v1.2.3, and 1.2.3+4.gHASH four commits later, which dpkg sorts between that release and the next.
DIST_DESCRIBED = $(or $(shell git describe --tags --match 'v[0-9]*' --dirty=.dirty 2>/dev/null),\
	v0.0.0-$(shell git rev-list --count HEAD)-g$(shell git describe --always --exclude '*' --dirty=.dirty))
VERSION ?= $(shell echo '$(DIST_DESCRIBED)' | sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/^([^+]*)\.dirty$$/\1+dirty/')

.PHONY: dist lint-dist

dist: $(NFPM)
	packaging/build.sh '$(VERSION)' $(NFPM) $(PLATFORMS)

# It compiles everything once more, so CI leaves it out. The unit's check needs systemd 250 or later.
lint-dist:
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go vet -trimpath ./...
	systemd-analyze security --offline=true --threshold=15 packaging/spoor.service

$(NFPM):
	CGO_ENABLED=0 GOBIN=$(CURDIR)/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv bin/nfpm $@
