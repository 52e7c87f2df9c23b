# The release promises. docs/contributing/releases.md says when to run each of these.

# The release that test-upgrade starts from. It is built from the repository's history.
UPGRADE_FROM ?= 02debe7

.PHONY: baseline fixture mark-release test-upgrade

baseline:
	CGO_ENABLED=0 go test -count=1 ./test/promises -run TestBaseline -update

fixture:
	@test -n '$(NAME)' || { echo 'name the fixture, as in: make fixture NAME=format-1' >&2; exit 2; }
	CGO_ENABLED=0 go test -count=1 ./test/promises -run TestGenerate -generate '$(NAME)'

mark-release:
	CGO_ENABLED=0 go test -count=1 ./test/promises
	cd test/promises/testdata && ls -d format-* > ../released

test-upgrade: bin/spoor-$(UPGRADE_FROM)
	CGO_ENABLED=0 go test -tags upgrade -count=1 -v ./test/upgrade -from '$(CURDIR)/$<'

bin/spoor-$(UPGRADE_FROM):
	git cat-file -e '$(UPGRADE_FROM)^{commit}'
	@set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
	git archive '$(UPGRADE_FROM)' | tar -x -C "$$source"; \
	CGO_ENABLED=0 go build -C "$$source" -o '$(CURDIR)/$@' ./cmd/spoor
