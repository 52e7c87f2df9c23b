# Tests of the metrics, alert rules and dashboard against a real Prometheus. They use Debian's package,
# since conda-forge's has no promtool, and only unpack it, since installing it would start a service. On
# other systems, set PROMETHEUS to the absolute path of a directory with prometheus and promtool.

PROMETHEUS ?= $(CURDIR)/bin/prometheus/usr/bin

.PHONY: test-monitoring

test-monitoring: $(PROMETHEUS)/promtool
	CGO_ENABLED=0 SPOOR_TEST_PROMETHEUS=$(PROMETHEUS) go test -count=1 -v -tags monitoring ./test/monitoring

# Later releases of Debian have promtool in a package of its own.
$(CURDIR)/bin/prometheus/usr/bin/promtool:
	mkdir -p bin/prometheus
	apt-get update -qq
	cd bin/prometheus && apt-get download '?name(^prometheus$$)|?name(^promtool$$)'
	cd bin/prometheus && for deb in *.deb; do dpkg-deb --extract $$deb . && rm $$deb; done
