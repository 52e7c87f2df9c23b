package sim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
)

// These sequences once violated an invariant. They are scripts and not seeds, since any change to the simulation gives a
// seed another meaning.
func TestFixedCases(t *testing.T) {
	enterScratch(t)
	for name, script := range map[string]func(*world){
		"a block whose fsync failed is in the page cache, and not on the disk": func(w *world) {
			w.open()
			w.audit()
			w.publishOne()
			for w.disk.writing == "" {
				w.advance()
			}
			w.injected = syscall.EIO
			w.disk.fail(w.disk.take(), w.injected)
			w.halt()
			w.injected = nil

			w.open()
			w.audit()
			w.publishOne()
			w.drain()
			w.halt()
			w.cutPower()
			w.finish()
		},
		"a killed run has made the data directory, and not synced its name": func(w *world) {
			w.open()
			w.advance()
			w.halt()

			w.open()
			w.audit()
			w.publishOne()
			w.drain()
			w.halt()
			for range 20 {
				w.disk.cutPower(diskRoot)
			}
			w.finish()
		},
		"a relic file with a queued message is missing": func(w *world) {
			w.shortRetention = true
			w.open()
			w.audit()
			for len(relics()) == 0 {
				w.publishOne()
				w.audit()
				w.begin(retaining, func() error { return w.newManager(time.Second).Round(context.Background()) })
				w.drain()
			}
			w.halt()
			check(os.Remove(relics()[0]))
			w.damage = &damage{}
			w.open()
			if w.drain(); w.node != nil {
				violate(6, "the broker takes a lost file for history that it no longer keeps")
			}
		},
		"all but one segment are archived, and a torn tail takes all of that": func(w *world) {
			w.segmentSizes = []int{2 << 10}
			w.open()
			for w.audit(); len(segments()) > 1 || segments()[0] == logDir+"/00000000000000000001"; w.drain() {
				w.publishOne()
				w.audit()
				w.beginArchiving()
			}
			w.halt()
			check(os.Truncate(segments()[0], 10))
			w.open()
			if w.drain(); !w.serving() || !w.cutTail {
				violate(6, "the broker does not cut the tail and start")
			}
		},
		"a clean stop follows a crash that left an archive file beside its segments": func(w *world) {
			w.segmentSizes = []int{2 << 10}
			w.open()
			for w.audit(); len(segments()) < 3; w.audit() {
				w.publishOne()
			}
			w.beginArchiving()
			w.haltBefore("remove", logDir+"/0")
			w.restartAndStop()
			check(os.Remove(must(filepath.Glob(logDir + "/archive/*"))[0]))
			requireDamageShows()
		},
		"a clean stop follows a crash that left a snapshot from before the base": func(w *world) {
			w.shortRetention = true
			w.open()
			for w.audit(); w.node != nil; {
				w.publishOne()
				w.audit()
				w.begin(retaining, func() error { return w.newManager(time.Second).Round(context.Background()) })
				w.haltBefore("remove", logDir+"/snapshots/")
			}
			w.restartAndStop()
			flipLastBit(must(filepath.Glob(logDir + "/snapshots/*"))[0])
			requireDamageShows()
		},
		"a clean stop follows a crash that left a snapshot without its name": func(w *world) {
			w.open()
			w.audit()
			w.begin(retaining, func() error { return w.newManager(0).Snapshot(context.Background()) })
			w.haltBefore("rename", logDir+"/snapshots/")
			w.disk.syncAll(diskRoot)
			w.restartAndStop()
			checkNoLeftovers()
		},
		"a snapshot that a crash left without its record cannot be removed at first": func(w *world) {
			w.open()
			w.audit()
			w.begin(retaining, func() error { return w.newManager(0).Snapshot(context.Background()) })
			w.haltBefore("write", logDir+"/0")
			w.disk.syncAll(diskRoot)
			w.open()
			w.audit()
			w.begin(retaining, func() error { return w.newManager(time.Hour).Round(context.Background()) })
			for w.disk.waiting[0].name != "remove" {
				w.advance()
			}
			w.failOperation()
			w.halt()
			w.finish()
		},
		"retention has removed the block that the checkpoint names, and an empty one after it": func(w *world) {
			w.shortRetention, w.segmentSizes = true, []int{1}
			w.open()
			w.audit()
			k := w.newManager(time.Second)
			round := func() {
				w.begin(retaining, func() error { return k.Round(context.Background()) })
				w.audit()
			}
			round()
			w.connect()
			w.audit()
			w.begin("a checkpoint", w.node.Checkpoint)
			w.drain()
			stale, named := readFiles(indexDir), w.node.Log().End()
			for w.node.Log().End() == named {
				w.sleep(1100 * time.Millisecond)
				w.drain()
			}
			round()
			if start := w.node.Log().Current().Start; start.Base != named.Record || start.Removed.Block <= named.Block {
				panic(fmt.Sprintf("the log starts at %+v, and the checkpoint names %+v", start, named))
			}
			w.halt()
			check(os.RemoveAll(indexDir))
			stale.write(indexDir)
			w.finish()
		},
		"a snapshot lies beyond the end of the log": func(w *world) {
			w.restartAndStop()
			files{"00000000000001000000": []byte("never read")}.write(logDir + "/snapshots")
			requireDamageShows()
		},
		"the disk has no room for a copy of a torn tail": func(w *world) {
			w.open()
			w.audit()
			w.halt()
			last := slices.Max(segments())
			check(os.WriteFile(last, append(must(os.ReadFile(last)), "torn"...), 0o600))
			w.open()
			for !strings.HasPrefix(w.disk.waiting[0].path, dataDir+"/torn/") {
				w.advance()
			}
			w.injected = syscall.ENOSPC
			w.disk.fail(w.disk.take(), w.injected)
			w.quiesce()
			if w.drain(); !w.serving() || !w.cutTail || !w.reported {
				violate(6, "the broker does not start, or does not say that it has kept no copy")
			}
		},
		// A synctest bubble does not end while a goroutine is left.
		"an index that cannot be opened leaves nothing running": func(w *world) {
			w.open()
			w.audit()
			w.halt()
			for name := range readFiles(indexDir) {
				if name != "log-id" {
					check(os.WriteFile(indexDir+"/"+name, []byte("not what Pebble wrote"), 0o600))
				}
			}
			w.finish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			if r := simulate(t, scenario{seed: 1, script: script}); r.err != nil {
				t.Errorf("%v\n%s", r.err, r.whole())
			}
		})
	}
}

func TestFixedCasesOfACluster(t *testing.T) {
	enterScratch(t)
	for name, script := range map[string]func(s *clusterSim, leader, one, other *peer){
		"a new leader's first commit needs a node that is behind its history": func(s *clusterSim, leader, one, other *peer) {
			away := one.shown.Block
			for one.crash(false); leader.log.First() <= away+1; s.drain() {
				leader.publishOne()
				leader.sleep(time.Second)
				s.drain()
				leader.begin(retaining, func() error { return leader.newManager(time.Second).Round(leader.working) })
			}
			other.crash(false)
			other.wipe()
			leader.crash(false)
		},
		"a leader probes a node for a block that it has had, and lost": func(s *clusterSim, leader, one, _ *peer) {
			if !s.decay(one) {
				panic("no block has decayed")
			}
			leader.replica.Unreachable(one.id)
			one.start()
			s.drain()
			leader.publishOne()
			s.drain()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulate(t, scenario{seed: 1, clusterScript: func(s *clusterSim) {
				s.chooseTopology()
				s.segmentSizes = []int{16 << 10}
				s.build(3, true)
				s.quietPhase()
				if script(s, s.peers[0], s.peers[1], s.peers[2]); !s.quietPhase() {
					violate(2, "the cluster has not recovered")
				}
				s.finish()
			}})
			if r.err != nil {
				t.Errorf("%v\n%s", r.err, r.tail(30))
			}
		})
	}
}

func relics() []string { return must(filepath.Glob(logDir + "/relics/*")) }

// publishOne makes a new client send a message, which is not yet written to disk.
func (w *world) publishOne() {
	ch := w.connect().openChannel(confirming)
	w.declareAll(ch)
	ch.send()
	w.drain()
	ch.publish(w.newMessage())
	ch.send()
}

func (w *world) beginArchiving() {
	w.begin("archiving", func() error {
		u := must(w.node.Storage().StartMaintenance(context.Background()))
		defer u.End()
		_, err := u.Archive(context.Background())
		return err
	})
}

// haltBefore kills the process if its task reaches a matching file operation.
func (w *world) haltBefore(operation, pathPrefix string) {
	for ; w.task != nil; w.advance() {
		if op := w.disk.waiting[0]; op.name == operation && strings.HasPrefix(op.path, pathPrefix) {
			w.halt()
			return
		}
	}
}

// restartAndStop starts the broker, runs no background work, and stops it cleanly.
func (w *world) restartAndStop() {
	w.open()
	w.audit()
	w.begin("clean stop", w.node.Close)
	w.drain()
	w.halt()
	w.cutPower()
}

func flipLastBit(path string) {
	data := must(os.ReadFile(path))
	data[len(data)-1] ^= 1
	check(os.WriteFile(path, data, 0o600))
}

func requireDamageShows() {
	if v := must(recovery.Verify(context.Background(), datadir.Dir(dataDir), nil)); v.OK {
		violate(6, "after damage, verification gives %+v", v)
	}
}
