# Suites that need more than Go: real clients (Python 3.11, Node 20, Java 17 with Maven), and a RabbitMQ.
# docs/contributing/compatibility-testing.md describes them.

CLIENTS := test/clients
CLIENTS_VENV := $(CLIENTS)/python/.venv
CLIENTS_NODE := $(CLIENTS)/node/node_modules/.package-lock.json

.PHONY: test-clients lint-clients test-differential

test-clients: $(CLIENTS_VENV)/requirements.txt $(CLIENTS_NODE)
	go test -tags clients -count=1 -v -timeout 15m ./$(CLIENTS)

lint-clients: $(CLIENTS_VENV)/requirements.txt $(CLIENTS_VENV)/requirements-lint.txt $(CLIENTS_NODE)
	cd $(CLIENTS)/python && .venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/mypy
	cd $(CLIENTS)/node && npm run --silent lint
	cd $(CLIENTS)/spring && mvn --batch-mode --quiet checkstyle:check test-compile

test-differential:
	go test -tags differential -count=1 -v -timeout 60m ./test/differential $(DIFFERENTIAL_FLAGS)

$(CLIENTS_VENV)/pyvenv.cfg:
	python3 -m venv $(CLIENTS_VENV)

# The copy of a requirements file records what is installed.
$(CLIENTS_VENV)/%.txt: $(CLIENTS)/python/%.txt $(CLIENTS_VENV)/pyvenv.cfg
	$(CLIENTS_VENV)/bin/pip install --quiet --requirement $<
	cp $< $@

$(CLIENTS_NODE): $(CLIENTS)/node/package-lock.json
	cd $(CLIENTS)/node && npm ci --no-audit --no-fund --loglevel error
