package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// demo returns the command, and the directory for all its temporary files.
func demo(t *testing.T, flags ...string) (*exec.Cmd, string) {
	t.Parallel()
	cmd, temporary := exec.CommandContext(t.Context(), harness.Binary(t), append([]string{"demo"}, flags...)...), t.TempDir()
	cmd.Env, cmd.Dir = append(os.Environ(), "TMPDIR="+temporary), temporary
	return cmd, temporary
}

func TestDemoExplainsItsIncident(t *testing.T) {
	cmd, temporary := demo(t, "--keep")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	answers := regexp.MustCompile(`\n\$ (echo .* \| )?spoor `).Split(string(out), -1)[1:]
	want := []string{
		`^trace .*publish(.*deliver.*worker-1.*nack){3}.*dead-letter.*Ready in orders\.dead`,
		`^deliveries .*order-4.*order-5`,
		`^log .*user=ann .*anns-laptop.*order-4.*order-5.*order-6`,
		`^state --at \d+\n.*orders +3 +0`,
		`^postmortem\n.*worker-3.*order-7.*order-8.*\n\[…\]\n`,
		`^replay .*finished: 3 of 3 messages sent`,
		`^state .*order-7.*order-8.*order-9.*order-4.*order-5.*order-6`,
		`^failures .*rejected +orders +4 .*delivery_limit +orders +1 `,
		`^replay --back-from .*finished: 4 of 4 messages sent`,
		`^replay --back-from .*--body-file .*finished: 1 of 1 message sent`,
		`^replay status .*4 acked`,
		`^flow .*order-3.*order-3.*worker-5`,
	}
	require.Len(t, answers, len(want), "%s", out)
	for i, answer := range answers {
		require.Regexp(t, "(?s)"+want[i], answer)
	}

	kept, err := filepath.Glob(filepath.Join(temporary, "*"))
	require.NoError(t, err)
	require.Len(t, kept, 1)
	require.Contains(t, string(out), "--data "+kept[0])
	b := harness.New(t)
	b.Dir = kept[0]
	events := b.Log("--type", "recovery,stop")
	require.Equal(t, []string{"recovery", "stop"}, []string{events[0].Type, events[1].Type})
	b.MustRun("verify")
}

func TestAnInterruptedDemoLeavesNothingBehind(t *testing.T) {
	cmd, temporary := demo(t)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	// A broker is running once the demo has printed its first numbered line.
	for b := make([]byte, 1); b[0] != '1'; {
		require.NoError(t, errorOf(out.Read(b)))
	}
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	// On a busy machine it may have ended well before the signal came.
	_ = cmd.Wait()
	require.True(t, cmd.ProcessState.Exited())
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Empty(t, left)
}
