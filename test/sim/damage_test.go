package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/format"
)

// damage is done to the files of a stopped broker, and lasts for one lifetime.
type damage struct {
	// backup has the original contents of the damaged files, by path, and log the log's files after the damage.
	backup, log files
	// sizes has the sizes of the damaged files. A broker may append to them.
	sizes map[string]int
	// harmless means that no message needs those files, so the broker must start.
	harmless bool
	// mayPassForTorn means that nothing proves the damaged block to have been committed.
	mayPassForTorn bool
}

// inflictDamage damages one or two files. Verification must report it.
func (w *world) inflictDamage(cleanStop bool) {
	if w.plant != nothingPlanted || w.checker.outstanding {
		return
	}
	if w.cutPower(); cleanStop {
		checkNoLeftovers()
	}
	last, inUse := slices.Max(segments()), filesInUse()
	under := func(prefix string) []string {
		return slices.DeleteFunc(slices.Clone(inUse), func(path string) bool { return !strings.HasPrefix(path, logDir+"/"+prefix) })
	}
	all := under("0")
	// After a crash, a log that has lost its very end is just a shorter log.
	provenCommitted := slices.DeleteFunc(slices.Clone(all), func(path string) bool { return path == last && !cleanStop })

	d := &damage{backup: files{}, sizes: map[string]int{}}
	change := func(paths []string, f func(data []byte) []byte) bool {
		paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return d.backup[path] != nil || fileSize(path) == 0 })
		if len(paths) == 0 {
			return false
		}
		path := paths[w.rng.IntN(len(paths))]
		w.report.trace("damage to %s", filepath.Dir(path))
		d.backup[path] = must(os.ReadFile(path))
		data := f(slices.Clone(d.backup[path]))
		d.mayPassForTorn = path == last && !cleanStop && bytes.HasPrefix(data, allButLastBlock(d.backup[path]))
		if d.sizes[path] = len(data); data == nil {
			check(os.Remove(path))
		} else {
			check(os.WriteFile(path, data, 0o600))
		}
		if path == last && !cleanStop {
			// A broker may write over intact filler, so the repair must not put that back.
			if _, end := lastBlock(d.backup[path]); bytes.Equal(data[end:], d.backup[path][end:]) {
				d.backup[path], d.sizes[path] = d.backup[path][:end], end
			}
		}
		return true
	}
	flip := func(data []byte) []byte {
		// Most of a last segment may be filler, which should get only some of the flips.
		size := min(len(data), len(format.TrimFiller(data, 0))*9/8+1)
		data[int(w.rng.Float64()*float64(size))] ^= 1 << w.rng.IntN(8)
		return data
	}
	remove := func([]byte) []byte { return nil }
	glob := func(pattern string) []string { return must(filepath.Glob(pattern)) }

	var done bool
	mustShow := true
	kind := pick(w.rng, "bit of a segment", "bit of a segment", "missing segment", "truncated segment", "swapped segments",
		"another log's segment", "bit of the clean-stop mark", "bit of a snapshot", "bit of the index", "bit of a kept torn tail",
		"bit of an archive file", "missing archive file", "bit of a relic file", "missing relic file", "bit of the horizon", "bit of an erasure's list")
	switch kind {
	case "bit of a segment":
		done = change(all, flip)
	case "missing segment":
		done = change(provenCommitted, remove)
	case "truncated segment":
		done = change(provenCommitted, func(data []byte) []byte { return data[:w.rng.IntN(len(data))] })
	case "swapped segments":
		done = len(provenCommitted) > 1 && change(provenCommitted, func(one []byte) (other []byte) {
			change(provenCommitted, func(data []byte) []byte { other = data; return one })
			return other
		})
	case "another log's segment":
		// A crashed log's only segment has nothing beside it to disagree with.
		done = len(all) > 1 && change(provenCommitted, func([]byte) []byte { return foreignFiles("log")["00000000000000000001"] })
	case "bit of the clean-stop mark":
		done = change(glob(logDir+"/clean-stop"), flip)
	case "bit of a snapshot":
		done = change(under("snapshots"), flip)
	case "bit of an archive file":
		done = change(under("archive"), flip)
	case "missing archive file":
		// Until the files that it has replaced are gone too, the log is whole without it.
		spare := leftovers()
		if done = change(under("archive"), remove); done {
			for _, path := range spare {
				change([]string{path}, remove)
			}
		}
	case "bit of a relic file":
		done = change(under("relics"), flip)
	case "missing relic file":
		// A crash may have kept it from being removed, and then nothing needs it.
		done, mustShow = change(under("relics"), remove), false
	case "bit of the horizon":
		done = change(under("horizon"), flip)
	case "bit of an erasure's list":
		done = change(under("erasures"), flip)
	case "bit of the index":
		done, d.harmless, mustShow = change(glob(indexDir+"/*"), flip), true, false
		clear(d.backup)
	case "bit of a kept torn tail":
		done, d.harmless, mustShow = change(glob(dataDir+"/torn/*"), flip), true, false
	}
	if !done {
		return
	}
	w.report.event("damage: " + kind)
	w.damage, d.log = d, readFiles(logDir)
	v, err := recovery.Verify(context.Background(), datadir.Dir(dataDir), nil)
	if err != nil || mustShow && v.OK && (v.TornBytes == 0 || !d.mayPassForTorn) {
		violate(6, "after damage (%s), verification gives %+v, %v", kind, v, err)
	}
}

// allButLastBlock returns the part of a whole segment that a later block proves to have been synced.
func allButLastBlock(segment []byte) []byte {
	start, _ := lastBlock(segment)
	return segment[:start]
}

// lastBlock returns where a whole segment's last block begins and ends. Only filler follows it.
func lastBlock(segment []byte) (start, end int) {
	for written := len(format.TrimFiller(segment, 0)); end < written; {
		size, n := binary.Uvarint(segment[end:])
		start, end = end, end+n+int(size)
	}
	return start, end
}

// filesInUse lists the log's files, without those that a crash has left of replaced ones.
func filesInUse() (paths []string) {
	log, err := wal.OpenReader(logDir)
	if err != nil {
		violate(2, "the log cannot be read, with no fault to account for it: %v", err)
	}
	pin := must(log.Pin())
	for _, f := range pin.Files {
		paths = append(paths, logDir+"/"+f.Name)
	}
	pin.Release()
	check(log.Close())
	return paths
}

// leftovers lists the non-empty files in the log's directory that are not part of the log.
func leftovers() (paths []string) {
	inUse := append(filesInUse(), logDir+"/clean-stop")
	check(filepath.WalkDir(logDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && fileSize(path) > 0 && !slices.Contains(inUse, path) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// checkNoLeftovers follows a clean stop, after which no byte may escape verification.
func checkNoLeftovers() {
	if paths := leftovers(); len(paths) > 0 {
		violate(6, "a clean stop has left %v, which verification does not read", paths)
	}
}

// startedDespiteDamage checks a start on damaged files. The broker may refuse them and change nothing, truncate what it
// cannot distinguish from a torn tail, or serve what is undamaged.
func (w *world) startedDespiteDamage() bool {
	switch {
	case w.node == nil && w.damage.harmless:
		violate(6, "the broker refuses to start for a file that it can do without")
	case w.cutTail && !w.damage.mayPassForTorn:
		violate(6, "the broker has cut a committed block as if it were torn")
	case w.node == nil:
		w.report.event("damage refused at the start")
		// Damage in a payload is found only after the first write.
		now := readFiles(logDir)
		for _, name := range slices.Sorted(maps.Keys(w.damage.log)) {
			if !bytes.HasPrefix(now[name], w.damage.log[name]) && name != "clean-stop" {
				violate(6, "the broker has changed %s, in a log that it refuses", name)
			}
		}
	}
	return w.node != nil && !w.cutTail
}

// repair puts the damaged files back from a backup.
func (w *world) repair() {
	if w.damage == nil {
		return
	}
	w.report.trace("the damage is repaired")
	for path, data := range w.damage.backup {
		if now, _ := os.ReadFile(path); len(now) > w.damage.sizes[path] {
			data = append(data, now[w.damage.sizes[path]:]...)
		}
		check(os.WriteFile(path, data, 0o600))
		w.disk.sync(path)
	}
	w.disk.syncAll(diskRoot)
	w.damage = nil
}

func (w *world) startSecondBroker() {
	w.report.event("fault: second broker")
	second, err := engine.Open(context.Background(), engine.Config{DataDir: w.disk.dataDir, Manual: true})
	if err == nil {
		err = second.Close()
	}
	if !errors.Is(err, wal.ErrLocked) {
		violate(6, "a second broker on the directory gives %v", err)
	}
}
