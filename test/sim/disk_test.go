package sim

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/format"
)

// Paths are relative, because records quote them and must not differ between two runs of a seed.
const (
	diskRoot = "disk"
	dataDir  = diskRoot + "/data"
	logDir   = dataDir + "/log"
	indexDir = dataDir + "/index"
)

// These operations touch no file. The log's writer waits at opCommitted between two blocks, and a cluster's leader at opSeal
// before it seals a block.
const (
	opCommitted = "committed"
	opSeal      = "seal"
)

var errCrashed = errors.New("the machine has crashed")

// A disk blocks each change to a file until the simulation allows it, and tracks which parts of the real files have been
// synced. The real files act as the page cache.
type disk struct {
	rng   *rand.Rand
	plant plant
	// For a single broker, these paths are the constants above.
	root, dataDir, logDir, indexDir string

	// inodes stay open, so that no number is used twice.
	inodes map[uint64]*inode
	// writing is the segment whose latest block has not been synced.
	writing string

	mu        sync.Mutex
	waiting   []*operation
	dead      bool
	failReads bool
}

// An inode is what a power cut is sure to leave of a file or a directory.
type inode struct {
	file    *os.File
	entries map[string]*inode // nil for a file
	synced  []byte
	// After a failed fsync Linux calls these bytes clean, and never writes them.
	lostFrom, lostTo int
}

type operation struct {
	name, path string
	outcome    chan error
}

func newDisk(root string, rng *rand.Rand, p plant) *disk {
	check(os.Mkdir(root, 0o700))
	d := &disk{rng: rng, plant: p, inodes: map[uint64]*inode{}}
	d.root, d.dataDir, d.logDir, d.indexDir = root, root+"/data", root+"/data/log", root+"/data/index"
	d.syncAll(d.root)
	return d
}

func (d *disk) close() {
	for _, n := range d.inodes {
		check(n.file.Close())
	}
	check(os.RemoveAll(d.root))
}

func (d *disk) intercept(name, path string) error {
	op := &operation{name, filepath.Clean(path), make(chan error, 1)}
	d.mu.Lock()
	switch reads := name == "read" || name == "list"; {
	case reads && d.failReads:
		op.outcome <- syscall.EIO
	case reads:
		op.outcome <- nil
	case d.dead:
		op.outcome <- errCrashed
	default:
		d.waiting = append(d.waiting, op)
	}
	d.mu.Unlock()
	return <-op.outcome
}

func (d *disk) observe(wal.CommitStats) { _ = d.intercept(opCommitted, d.logDir) }

// isWaiting reports whether an operation is waiting whose name and path contain the given strings.
func (d *disk) isWaiting(name, path string) bool {
	return slices.ContainsFunc(d.waiting, func(op *operation) bool { return strings.Contains(op.name, name) && strings.Contains(op.path, path) })
}

// take removes a random waiting operation. The order in which they arrived has no effect.
func (d *disk) take() *operation {
	if len(d.waiting) == 0 {
		return nil
	}
	slices.SortFunc(d.waiting, func(a, b *operation) int { return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.name, b.name)) })
	i := d.rng.IntN(len(d.waiting))
	op := d.waiting[i]
	d.waiting = slices.Delete(d.waiting, i, i+1)
	return op
}

func (d *disk) allow(op *operation) {
	defer func() { op.outcome <- nil }()
	switch op.name {
	case "write":
		if d.isSegment(op.path) {
			if d.plant == confirmBeforeSync && d.writing != "" {
				d.sync(d.writing)
			}
			d.writing = op.path
		}
	case "sync":
		if op.path == d.writing {
			if d.plant == confirmBeforeSync {
				break
			}
			d.writing = ""
		}
		d.sync(op.path)
	case "syncdir":
		skipped := d.plant == skippedDirectorySync && op.path == d.logDir && len(d.segments()) > 1
		if n := d.inode(op.path); n != nil && !skipped {
			n.entries = d.list(op.path)
		}
	case "rewrite":
		n := d.inode(op.path)
		n.lostFrom, n.lostTo = 0, 0
	}
}

// fail makes an operation return err, and says what kind of fault that was.
func (d *disk) fail(op *operation, err error) string {
	defer func() { op.outcome <- err }()
	kind := "failed " + op.name
	if n := d.inode(op.path); op.name == "sync" && n != nil {
		writing := op.path == d.writing
		if writing {
			d.undoRotation()
		}
		if writing && errors.Is(err, syscall.ENOSPC) {
			// The block's write and its sync fail alike, so this is where a write can come up short.
			d.truncateWrite()
			kind = "short write"
		} else if cached := must(os.ReadFile(op.path)); commonPrefix(n.synced, cached) < len(cached) {
			n.lostFrom, n.lostTo = commonPrefix(n.synced, cached), len(cached)
		}
		if writing {
			d.writing = ""
		}
	}
	return kind
}

// kill ends the process: nothing more reaches a file.
func (d *disk) kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dead = true
	for _, op := range d.waiting {
		op.outcome <- errCrashed
	}
	d.waiting = nil
}

// interruptWrite chooses how far the write in progress had got at a crash.
func (d *disk) interruptWrite() {
	switch {
	case d.writing == "":
	case d.rng.IntN(3) > 0:
		d.undoRotation()
		if d.rng.IntN(3) == 0 {
			d.truncateWrite()
		}
	case slices.Max(d.segments()) != d.writing:
		d.sync(d.writing)
	}
	d.writing = ""
}

// undoRotation goes back to before the write filled its segment. tidwall/wal
// syncs a full segment and creates the next within that one call.
func (d *disk) undoRotation() {
	if last := slices.Max(d.segments()); last != d.writing {
		check(os.Remove(last))
		// Background work may have synced the directory meanwhile, which is now before the file was made.
		delete(d.inode(d.logDir).entries, filepath.Base(last))
	}
}

// truncateWrite undoes the end of the write in progress.
func (d *disk) truncateWrite() {
	synced, cached := d.inode(d.writing).synced, must(os.ReadFile(d.writing))
	from := commonPrefix(synced, cached)
	// Half of the cuts are within the block, however much filler follows it.
	to := pick(d.rng, len(cached), max(from, len(format.TrimFiller(cached, 0))))
	end := from + d.rng.IntN(to-from+1)
	check(os.WriteFile(d.writing, append(cached[:end], synced[min(end, len(synced)):]...), 0o600))
}

func commonPrefix(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// mayBeUnsynced is false for a file that is as it was synced. Only segments are overwritten in place.
func (d *disk) mayBeUnsynced(path string, n *inode) bool {
	return fileSize(path) != len(n.synced) || d.isSegment(path) && !bytes.Equal(must(os.ReadFile(path)), n.synced)
}

// cutPower keeps a random part of each unsynced write and directory entry. It returns how many of each it changed.
func (d *disk) cutPower(dir string) (writes, entries int) {
	was, is := d.inode(dir).entries, d.list(dir)
	names := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		switch path, n := filepath.Join(dir, name), is[name]; {
		case n != was[name] && d.rng.IntN(2) == 0:
			check(os.RemoveAll(path))
			was[name].restore(path)
			entries++
		case n == nil:
		case n.entries != nil:
			w, e := d.cutPower(path)
			writes, entries = writes+w, entries+e
		case n.lostTo > 0 || d.mayBeUnsynced(path, n):
			cached := must(os.ReadFile(path))
			if left := d.tear(n.synced, n.writable(cached)); !bytes.Equal(left, cached) {
				check(os.WriteFile(path, left, 0o600))
				writes++
			}
			n.synced, n.lostFrom, n.lostTo = must(os.ReadFile(path)), 0, 0
		}
	}
	return writes, entries
}

// tear returns what a file contains after a power cut. Its size and each of its
// sectors reach the disk on their own, and a new sector may contain anything.
func (d *disk) tear(synced, cached []byte) []byte {
	switch d.rng.IntN(5) {
	case 0:
		return synced
	case 1:
		return cached
	}
	same, left := commonPrefix(synced, cached), slices.Clone(cached)
	if shortest := min(len(synced), len(cached)); d.rng.IntN(2) == 0 {
		left = left[:shortest+d.rng.IntN(len(left)-shortest+1)]
	}
	sector := 32 << d.rng.IntN(8)
	for at := same; at < len(left); at += sector - at%sector {
		if d.rng.IntN(3) > 0 {
			continue
		}
		garbage := d.rng.IntN(4) == 0
		for i := at; i < min(len(left), at+sector-at%sector); i++ {
			switch left[i] = 0; {
			case i < len(synced):
				left[i] = synced[i]
			case garbage:
				left[i] = byte(d.rng.Uint32())
			}
		}
	}
	return left
}

// writable returns a file's cached bytes as a sync would leave them on the disk.
func (n *inode) writable(cached []byte) []byte {
	if n.lostTo = min(n.lostTo, len(cached)); n.lostTo <= n.lostFrom {
		n.lostFrom, n.lostTo = 0, 0
		return cached
	}
	cached = slices.Clone(cached)
	clear(cached[n.lostFrom:n.lostTo])
	copy(cached[n.lostFrom:n.lostTo], n.synced[min(n.lostFrom, len(n.synced)):])
	return cached
}

// restore brings back a file or a directory whose removal was not synced.
func (n *inode) restore(path string) {
	switch {
	case n == nil:
	case n.entries == nil:
		check(os.WriteFile(path, n.synced, 0o600))
	default:
		check(os.Mkdir(path, 0o700))
		for name, child := range n.entries {
			child.restore(filepath.Join(path, name))
		}
	}
}

func (d *disk) sync(path string) {
	if n := d.inode(path); n != nil {
		n.synced = n.writable(must(os.ReadFile(path)))
	}
}

// syncAll treats the files as synced in their current state, as after a reboot.
func (d *disk) syncAll(dir string) {
	entries := d.list(dir)
	d.inode(dir).entries = entries
	for name, n := range entries {
		if path := filepath.Join(dir, name); n.entries != nil {
			d.syncAll(path)
		} else if d.mayBeUnsynced(path, n) {
			d.sync(path)
		}
	}
}

// list leaves out what is written without going through intercept: the reserve, whose bytes mean nothing, and the index,
// whose faults disturbIndex simulates.
func (d *disk) list(dir string) map[string]*inode {
	entries := map[string]*inode{}
	for _, e := range must(os.ReadDir(dir)) {
		if path := dir + "/" + e.Name(); path != d.indexDir && path != d.dataDir+"/reserve" {
			entries[e.Name()] = d.inode(path)
		}
	}
	return entries
}

// inode returns nil for a path that does not exist.
func (d *disk) inode(path string) *inode {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	number := info.Sys().(*syscall.Stat_t).Ino
	if d.inodes[number] == nil {
		d.inodes[number] = &inode{file: must(os.Open(path))}
		if info.IsDir() {
			d.inodes[number].entries = map[string]*inode{}
		}
	}
	return d.inodes[number]
}

func fileSize(path string) int { return int(must(os.Stat(path)).Size()) }

const segmentPattern = "/0*[0-9]"

func segments() []string { return must(filepath.Glob(logDir + segmentPattern)) }

func (d *disk) segments() []string { return must(filepath.Glob(d.logDir + segmentPattern)) }

func (d *disk) isSegment(path string) bool {
	return must(filepath.Match(d.logDir+segmentPattern, path))
}
