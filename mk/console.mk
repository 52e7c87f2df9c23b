# The console's checks. Both need Node 20, and the tests need chromium on PATH. docs/contributing/testing.md describes them.

CONSOLE_NODE := test/console/node_modules/.package-lock.json

.PHONY: test-console lint-console

test-console: build $(CONSOLE_NODE)
	cd test/console && npm test --silent

lint-console: $(CONSOLE_NODE)
	cd test/console && npm run --silent lint

$(CONSOLE_NODE): test/console/package-lock.json
	cd test/console && npm ci --no-audit --no-fund --loglevel error
