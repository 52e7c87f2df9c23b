//go:build clients

package clients

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// Watermill is not in go.mod, so its checksum is here. Its own go.sum pins what it imports.
const (
	watermillModule = "github.com/ThreeDotsLabs/watermill-amqp/v3@v3.0.2"
	watermillSum    = "h1:aeyFSR4SUsbszmocuFiYY13nsHorc6CXIS2Hy7+xgFU="
	watermillSuites = 8
)

// TestWatermill runs the suites that ship with watermill-amqp, from the module cache.
func TestWatermill(t *testing.T) {
	t.Parallel()
	download := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", watermillModule)
	download.Dir = t.TempDir()
	output, err := download.Output()
	require.NoError(t, err, "%s", output)
	var module struct{ Dir, Sum string }
	require.NoError(t, json.Unmarshal(output, &module))
	require.Equal(t, watermillSum, module.Sum)

	// Their tests mostly wait, so many run at once.
	suites := exec.CommandContext(t.Context(),
		"go", "test", "-count=1", "-v", "-parallel=16", "-timeout=10m", "-run=^Test(PublishSubscribe|SharedConnection)", "./pkg/amqp")
	suites.Dir = module.Dir
	suites.Env = append(suites.Environ(), "WATERMILL_TEST_AMQP_URI="+brokerURL(t, (*harness.Broker).URL))
	output, err = suites.CombinedOutput()
	// They log a line for each step of each message.
	output = regexp.MustCompile(`(?m)^(\[watermill\]|=== ).*\n`).ReplaceAll(output, nil)
	require.NoError(t, err, "%s", output)
	passed := regexp.MustCompile(`(?m)^--- PASS: .*`).FindAllString(string(output), -1)
	require.Len(t, passed, watermillSuites, "%s", output)
	t.Log(passed)
}
