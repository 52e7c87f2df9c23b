package sim

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var (
	buildFaulty = flag.Bool("build-faulty", false, "build a broker with each planted fault in its source")
	builtFaulty = flag.Bool("built-faulty", false, "this is such a build, so the simulation plants nothing itself")
)

// A plant is a planted fault that the checker must find. The product has no switch for any: the simulation imitates the
// fault, or else builds from edited copies of the source.
type plant int

const (
	nothingPlanted plant = iota
	confirmBeforeSync
	skippedDirectorySync
	lostRedeliveredFlag
	splitTransaction
	splitDiscard

	// These need a cluster.
	ownSyncOnly
	unsavedVote
	deposedWaitersTold
	doubtIgnored
)

type edit struct{ file, old, new string }

// blockSplitter gives the broker's log a method that ends its block within a step.
var blockSplitter = []edit{
	{"internal/engine/staging.go", "import (", `import ("runtime";`},
	{"internal/engine/staging.go", "// EndCommand implements",
		"func (s *staging) Split() { s.EndCommand(); s.flush(); s.log.RequestCommit(); runtime.Gosched() }\n//"},
}

var plants = []struct {
	name      string
	plant     plant
	invariant int
	text      string
	edits     []edit
}{
	{"a confirm before the fsync", confirmBeforeSync, 1, "was confirmed, but is not in the log", []edit{
		{"internal/engine/gate.go", "if w.last <= g.committed {", "if true {"},
	}},
	{"a skipped directory sync", skippedDirectorySync, 1, "was confirmed, but is not in the log", []edit{
		{"wal/appender.go", `DoAndSyncDir("create"`, `Do("create"`},
	}},
	{"a lost redelivered flag", lostRedeliveredFlag, 3, "again with redelivered=false", []edit{
		{"index/entry.go", "e.Attempts = max(e.Attempts, e.Attempts+1)", ""},
	}},
	{"a transaction split over two blocks", splitTransaction, 4, "a crash has split a transaction", append([]edit{
		{"internal/broker/transaction.go", "b.accept(ch, b.pathAtCommit(staged, stopDuplicates), staged.message, staged.holding)",
			"b.accept(ch, b.pathAtCommit(staged, stopDuplicates), staged.message, staged.holding); b.log.(interface{ Split() }).Split()"},
	}, blockSplitter...)},
	{"a discard split over two blocks", splitDiscard, 4, "(a discard): it kept", append([]edit{
		{"internal/broker/discard.go", "if d.Last = b.emit(r);", `if first := *r; len(r.Items) > 1 {
			first.Items, r.Items = r.Items[:1], r.Items[1:]; b.emit(&first); d.Discarded++; b.log.(interface{ Split() }).Split() }
			if d.Last = b.emit(r);`},
	}, blockSplitter...)},
	{"a confirm after the leader's own sync only", ownSyncOnly, 2, "no node has committed it", []edit{
		{"internal/cluster/replica/write.go", "r.term.wake()", "r.term.wake(); r.term.onCommit(r.log.Reader().Synced())"},
		{"wal/uncommitted.go", "// lastWritten returns", "func (r *Reader) Synced() Position { b := r.lastWritten(); return b.End() }\n//"},
	}},
	{"a vote that is not saved", unsavedVote, 2, "has forgotten its vote", []edit{
		{"internal/cluster/replica/write.go", "vote.Term, vote.For = m.GetTerm(), m.GetVote()", "vote.Term = m.GetTerm()"},
	}},
	{"a deposed leader's waiters told of the successor's blocks", deposedWaitersTold, 1, "was confirmed, but is not in the log", []edit{
		{"internal/cluster/replica/replica.go", "changed notify.Broadcast", "changed notify.Broadcast; tell func(wal.Position)"},
		{"internal/cluster/replica/replica.go", "r.storage.forget(", "if r.term == nil && r.tell != nil { r.tell(r.log.Reader().End()) }; r.storage.forget("},
		{"internal/cluster/replica/term.go", "r.term = nil", "r.term, r.tell = nil, t.onCommit"},
	}},
	{"doubt ignored", doubtIgnored, 2, "two different blocks are committed", []edit{
		{"internal/cluster/replica/doubt.go", "if last.Compare(d.BlockID) >= 0 {", "if true {"},
	}},
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	enterScratch(t)
	for _, c := range plants {
		t.Run(c.name, func(t *testing.T) {
			s := scenario{lifetimes: usualLifetimes, plant: c.plant}
			if c.plant >= ownSyncOnly {
				s.faultPhases = usualFaultPhases
			}
			if *builtFaulty {
				s.plant = nothingPlanted
			}
			// A fault may violate another invariant first.
			for s.seed = 1; s.seed <= 200; s.seed++ {
				v, ok := errors.AsType[violation](simulate(t, s).err)
				if ok && v.invariant == c.invariant && strings.Contains(v.text, c.text) {
					t.Logf("seed %d: %v", s.seed, v)
					return
				}
			}
			t.Error("no run has found it")
		})
	}
}

func TestFaultsInTheSourceAreCaught(t *testing.T) {
	if !*buildFaulty {
		t.Skip("it takes a build for each: run make soak-planted")
	}
	for _, c := range plants {
		t.Run(c.name, func(t *testing.T) {
			test := "TestPlantedFaultsAreCaught/" + strings.ReplaceAll(c.name, " ", "_")
			out, err := exec.Command("go", "test", "-overlay", overlay(t, c.edits), "-vet=off", "-count=1", "-cpu=1", "-timeout=0", "-v", "-run", test, ".", "-built-faulty").CombinedOutput()
			if t.Logf("%s", out); err != nil || !strings.Contains(string(out), c.text) {
				t.Errorf("the fault is not shown to be caught: %v", err)
			}
		})
	}
}

// overlay returns a file for go build -overlay, which replaces source files with edited copies.
func overlay(t *testing.T, edits []edit) string {
	copies := map[string]string{}
	for _, e := range edits {
		original := must(filepath.Abs("../../" + e.file))
		if copies[original] == "" {
			copies[original] = filepath.Join(t.TempDir(), "edited.go")
			check(os.WriteFile(copies[original], must(os.ReadFile(original)), 0o600))
		}
		text := string(must(os.ReadFile(copies[original])))
		if strings.Count(text, e.old) != 1 {
			t.Fatalf("%s no longer has %q just once: update where this fault goes", e.file, e.old)
		}
		check(os.WriteFile(copies[original], []byte(strings.Replace(text, e.old, e.new, 1)), 0o600))
	}
	path := filepath.Join(t.TempDir(), "overlay.json")
	check(os.WriteFile(path, must(json.Marshal(map[string]any{"Replace": copies})), 0o600))
	return path
}
