package sim

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
)

// faults tracks the injected faults, and what the broker has reported of them.
type faults struct {
	// injected is the error that a file operation has just been given.
	injected error
	damage   *damage
	// reported says that the broker has reported the injected error or the damage.
	reported bool
	// cutTail says that the latest recovery has reported a torn tail.
	cutTail bool
	// oldIndex is a copy of the index from an earlier lifetime.
	oldIndex files
}

// run takes the broker through its lifetimes.
func (w *world) run() {
	w.shortRetention = w.chance(50)
	for range w.lifetimes {
		if !w.runLifetime() {
			w.report.event("runs ended by a reported loss")
			return
		}
	}
	w.repair()
	w.finish()
}

// finish starts the broker once more, empties its queues and verifies what it leaves.
func (w *world) finish() {
	w.open()
	w.audit()
	w.repairFlips()
	w.emptyQueues()
	w.audit()
	w.checker.checkEmpty()
	w.begin("clean stop", w.node.Close)
	w.drain()
	w.halt()
	checkNoLeftovers()
	if v := must(recovery.Verify(context.Background(), datadir.Dir(dataDir), nil)); !v.OK || !v.CleanStop || v.Digest != w.checker.digests[w.checker.live] {
		violate(2, "at the end, verification gives %+v", v)
	}
}

// runLifetime starts the broker and ends it. It reports false if damage has lost something that clients saw, after which
// nothing more can be checked.
func (w *world) runLifetime() bool {
	w.cutTail, w.reported = false, false
	w.open()
	if w.damage == nil && !w.lockstep && w.chance(25) && w.interrupt(14) {
		return true
	}
	w.drain()
	if w.damage != nil && !w.startedDespiteDamage() {
		excused := w.cutTail
		w.halt()
		if !excused {
			w.repair()
		}
		return !excused
	}
	if w.audit() {
		w.scrubAndCheck()
		// Most lifetimes are short, since it is their ends that matter, and the queues outlast them.
		w.serve(3 + w.rng.IntN(pick(w.rng, 8, 8, 25, 25, 90)))
	}
	switch n := w.rng.IntN(100); {
	case w.damage != nil:
		w.drain()
		if w.halt(); w.reported {
			w.report.event("damage met while serving")
		}
		w.repair()
	case !w.serving():
		w.halt()
		violate(2, "the broker stopped of its own accord")
	case w.lockstep:
		w.report.digests = append(w.report.digests, w.checker.digests[w.checker.live])
		w.crash()
	case n < 10:
		w.drain()
		w.begin("clean stop", w.node.Close)
		if w.chance(50) && w.interrupt(12) {
			break
		}
		w.drain()
		if w.halt(); w.chance(70) {
			w.inflictDamage(true)
		}
	case n < 14:
		w.drain()
		w.crash()
		w.inflictDamage(false)
	case n < 40:
		if w.startBackgroundWork(); !w.interrupt(pick(w.rng, 6, 30, 80)) {
			w.crash()
		}
	case n < 52:
		w.beginLastAction()
		w.advanceWhile(w.rng.IntN(6), w.serving)
		w.injectFault()
	default:
		// Most of what can go wrong needs a block on its way to the disk.
		w.advanceWhile(w.rng.IntN(4), func() bool { return w.disk.writing == "" })
		w.injectFault()
	}
	return true
}

// interrupt injects a fault within the given number of file operations, unless the task has ended by then.
func (w *world) interrupt(operations int) bool {
	w.advanceWhile(w.rng.IntN(operations), func() bool { return w.task != nil })
	if w.task == nil {
		return false
	}
	w.injectFault()
	return true
}

func (w *world) injectFault() {
	if w.plant == nothingPlanted && w.chance(20) {
		w.failOperation()
	}
	w.crash()
}

// failOperation fails the next file operation. The broker must stop with that error, unless the operation was background
// work's, which must then return the error.
func (w *world) failOperation() {
	op := w.disk.take()
	for ; op != nil && op.name == opCommitted; op = w.disk.take() {
		w.disk.allow(op)
		w.quiesce()
	}
	if op == nil {
		return
	}
	w.injected, w.reported = pick(w.rng, syscall.EIO, syscall.ENOSPC), false
	w.report.trace("disk: %s %s: %v", op.name, op.path, w.injected)
	w.report.event("fault: " + w.disk.fail(op, w.injected))
	w.quiesce()
	w.drain()
	if !w.serving() {
		w.halt()
	}
	if !w.reported {
		violate(6, "%s %s failed, and the broker did not say so", op.name, op.path)
	}
	w.injected = nil
}

// crash kills the process or cuts the power.
func (w *world) crash() {
	during := "while serving"
	if w.task != nil {
		during = "during " + w.task.name
	} else if w.node == nil {
		during = "after a disk fault"
	}
	// The page cache matters most where it may show what the disk has refused.
	power := w.chance(80) && (w.node != nil || w.task != nil || w.chance(50))
	w.halt()
	w.disk.interruptWrite()
	w.report.totals[crashes]++
	if !power {
		w.report.event("crash: kill " + during)
	} else {
		w.report.event("crash: power cut " + during)
		w.cutPower()
	}
	w.disturbIndex()
	if w.chance(10) {
		w.setClock("while down")
	}
	if w.chance(5) {
		time.Sleep(pick(w.rng, 2*time.Second, 2*time.Minute))
	}
}

func (w *world) cutPower() {
	writes, entries := w.disk.cutPower(w.disk.root)
	w.disk.syncAll(w.disk.root)
	w.report.trace("it spoils %d files and %d directory entries", writes, entries)
	w.report.totals["unsynced writes spoiled"] += writes
	w.report.totals["unsynced directory entries undone"] += entries
}

// disturbIndex leaves the index at its last flush, or makes it stale, incomplete or missing.
func (w *world) disturbIndex() {
	indexDir := w.disk.indexDir
	if _, err := os.Stat(indexDir); err != nil {
		return
	}
	switch n := w.tuning.IntN(100); {
	case n < 7:
		w.report.event("index: missing")
		check(os.RemoveAll(indexDir))
	case n < 14 && w.oldIndex != nil:
		w.report.event("index: stale")
		check(os.RemoveAll(indexDir))
		w.oldIndex.write(indexDir)
	case n < 18 && w.oldIndex != nil:
		// As when a flush has written its table, and not yet the manifest.
		w.report.event("index: stale, with newer tables")
		for _, path := range must(filepath.Glob(indexDir + "/*")) {
			if filepath.Ext(path) != ".sst" {
				check(os.Remove(path))
			}
		}
		w.oldIndex.write(indexDir)
	case n < 23:
		w.report.event("index: half deleted")
		paths := must(filepath.Glob(indexDir + "/*"))
		for _, path := range paths[:w.tuning.IntN(len(paths)+1)] {
			check(os.Remove(path))
		}
	case n < 26:
		w.report.event("index: log-id unsynced")
		check(os.WriteFile(indexDir+"/log-id", nil, 0o600))
	case n < 28 && !w.lockstep && w.checker.record > 0:
		w.report.event("index: another log's")
		check(os.RemoveAll(indexDir))
		foreignFiles("index").write(indexDir)
	case n < 50:
		w.oldIndex = readFiles(indexDir)
	}
}

// foreignFiles returns a part of an unrelated broker's data directory.
func foreignFiles(part string) files {
	const dir = "another"
	check(must(engine.Open(context.Background(), engine.Config{DataDir: dir, Manual: true})).Close())
	defer func() { check(os.RemoveAll(dir)) }()
	return readFiles(filepath.Join(dir, part))
}

// files is a copy of a directory's own files, by name.
type files map[string][]byte

func readFiles(dir string) files {
	all := files{}
	for _, e := range slices.DeleteFunc(must(os.ReadDir(dir)), os.DirEntry.IsDir) {
		all[e.Name()] = must(os.ReadFile(filepath.Join(dir, e.Name())))
	}
	return all
}

func (f files) write(dir string) {
	check(os.MkdirAll(dir, 0o700))
	for name, data := range f {
		check(os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}
