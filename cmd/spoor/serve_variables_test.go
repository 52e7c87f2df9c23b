package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/server/config"
)

func TestAVariableThatIsNearlyASettingStopsTheStart(t *testing.T) {
	for name, meant := range map[string]string{
		"SPOOR_DATA_DIR": "SPOOR_DATA", "SPOOR_DATADIR": "SPOOR_DATA", "SPOOR_CONFIG_FILE": "SPOOR_CONFIG", "SPOOR_CONFIG_PATH": "SPOOR_CONFIG",
		"SPOOR_MAXAGE": "SPOOR_MAX_AGE", "SPOOR_MAX_AGES": "SPOOR_MAX_AGE", "SPOOR_MAX-AGE": "SPOOR_MAX_AGE", "spoor_max_age": "SPOOR_MAX_AGE",
		"SPOOR_AGE_MAX": "SPOOR_MAX_AGE", "SPOOR_MAX_AGE_DAYS": "SPOOR_MAX_AGE", "SPOOR__MAX_AGE": "SPOOR_MAX_AGE", "SPOORMAX_AGE": "SPOOR_MAX_AGE",
		"SPOOR_PAYLOADS_MAX_AGE": "SPOOR_PAYLOAD_MAX_AGE", "SPOOR_STRICT_RETENSION": "SPOOR_STRICT_RETENTION",
		"SPOOR_DTAA": "SPOOR_DATA", "SPOOR_CONFG": "SPOOR_CONFIG", "SPOOR_CLUSTER_PEER": "SPOOR_CLUSTER_PEERS",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "7y")
			s := &shell{t: t, dir: filepath.Join(t.TempDir(), "none")}
			s.fails(statusUsage, `"`+name+`" is not a setting; write `+meant+",", "serve", "--amqp", "127.0.0.1:0", "--http", "off")
			assert.NoDirExists(t, s.dir)
		})
	}
}

func TestOtherProgramsVariablesDoNotStopTheStart(t *testing.T) {
	environment := []string{"SPOOR_MAXAGE=", "SPOOR_VERSION=1", "SPOOR_HOST=mq", "SPOOR_USER=ann", "SPOOR_HTTP_PORT=80", "SPOOL_DATA=x", "MAX_AGE=1"}
	for _, service := range []string{"SPOOR", "SPOOR_AMQP", "SPOOR_CLUSTER", "SPOOR_HTTP", "SPOOR_CLUSTER_PEERS", "SPOOR_0"} {
		for _, suffix := range []string{
			"_SERVICE_HOST=10.0.0.1", "_SERVICE_PORT=5672", "_SERVICE_PORT_AMQP=5672", "_PORT=tcp://10.0.0.1:5672", "_PORT_5672_TCP=tcp://10.0.0.1:5672",
			"_PORT_5672_TCP_PROTO=tcp", "_PORT_5672_TCP_PORT=5672", "_PORT_5672_TCP_ADDR=10.0.0.1",
		} {
			environment = append(environment, service+suffix)
		}
	}
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			if strings.Contains(line, "refuses to start on") {
				continue
			}
			for _, name := range regexp.MustCompile(`SPOOR_[A-Z_]+`).FindAllString(line, -1) {
				environment = append(environment, name+"=tcp://documented")
			}
		}
	}
	require.Contains(t, environment, "SPOOR_PASSWORD=tcp://documented")
	serve, _, err := rootCommand(&globals{}).Find([]string{"serve"})
	require.NoError(t, err)
	require.NoError(t, serve.ParseFlags(nil))
	assert.NoError(t, config.CheckVariables(serve.Flags(), environment))
}
