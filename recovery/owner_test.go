package recovery

import (
	"os"
	"strings"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
)

func TestRootDoesNotAddToAnotherUsersLog(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can do this harm")
	}
	dir := t.TempDir()
	if err := os.Mkdir(datadir.Dir(dir).Log(), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Chown(datadir.Dir(dir).Log(), 4711, -1); err != nil {
		t.Skipf("this root may not give a file away: %v", err)
	}
	if _, err := Open(t.Context(), datadir.Dir(dir), Options{}); err == nil || !strings.Contains(err.Error(), "sudo -u '#4711'") {
		t.Errorf("Open gave %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the refusal left %v", entries)
	}
}
