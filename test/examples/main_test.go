//go:build examples && linux

// Package examples runs the programs under examples/, and the README's commands, against the binary.
// make test-examples prepares Python and Java, and gives the tests a network namespace.
package examples

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/spoormq/spoor/test/harness"
)

const checkout = "../.."

func TestMain(m *testing.M) {
	if err := raiseLoopback(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(harness.Main(m))
}

// raiseLoopback refuses a network that is in use, where the README's commands could reach someone's broker.
func raiseLoopback() error {
	lo, err := net.InterfaceByName("lo")
	if err != nil {
		return err
	}
	if lo.Flags&net.FlagUp != 0 {
		return errors.New("loopback is up, so this is no new network namespace; run make test-examples")
	}
	request, err := unix.NewIfreq(lo.Name)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// inEachLanguage calls test with the commands that run the example of this name.
func inEachLanguage(t *testing.T, name string, test func(t *testing.T, command []string)) {
	t.Parallel()
	built := filepath.Join(t.TempDir(), name)
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", built, checkout+"/examples/go/"+name).CombinedOutput()
	require.NoError(t, err, "%s", out)
	const target = checkout + "/examples/java/target/"
	class := "spoor.examples." + strings.ToUpper(name[:1]) + name[1:]
	for language, command := range map[string][]string{
		"go":     {built},
		"python": {"../clients/python/.venv/bin/python", checkout + "/examples/python/" + name + ".py"},
		"java":   {"java", "-XX:TieredStopAtLevel=1", "-cp", target + "classes:" + target + "dependency/*", class},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			test(t, command)
		})
	}
}
