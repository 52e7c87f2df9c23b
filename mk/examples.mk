# The examples and the README's commands. They need Linux, Python 3.11, and Java 17 with Maven, and use the
# virtual environment of clients.mk.

EXAMPLES_JAVA := examples/java/target/compiled
EXAMPLES_RUFF := ../../$(CLIENTS_VENV)/bin/ruff --config ../../$(CLIENTS)/python/pyproject.toml

.PHONY: test-examples lint-examples

# The README's broker uses the standard ports, so the tests run in their own network namespace.
test-examples: $(CLIENTS_VENV)/requirements.txt $(EXAMPLES_JAVA)
	CGO_ENABLED=0 go test -tags examples -count=1 -v -parallel 4 \
		-exec 'unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user)' ./test/examples

# make lint covers the Go examples. Compiling the Java examples is a check too, since any warning fails
# it.
lint-examples: $(CLIENTS_VENV)/requirements.txt $(CLIENTS_VENV)/requirements-lint.txt $(EXAMPLES_JAVA)
	cd examples/python && $(EXAMPLES_RUFF) check --no-cache && $(EXAMPLES_RUFF) format --no-cache --check
	cd $(CLIENTS)/python && .venv/bin/mypy $(CURDIR)/examples/python
	mvn --batch-mode --quiet --file examples/java checkstyle:check

$(EXAMPLES_JAVA): examples/java/pom.xml $(wildcard examples/java/src/main/java/spoor/examples/*)
	rm -rf $(@D)
	mvn --batch-mode --quiet --file examples/java compile
	touch $@
