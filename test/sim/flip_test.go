package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing/synctest"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// Now and then a bit flips in a chunk of payloads while the broker runs. The damage survives crashes, archiving and
// retention, until it is repaired or salvaged. It may affect only the messages in that chunk.

const (
	damagedEntry status = "damaged"

	flipsMade       = "payload chunks flipped"
	parkedEntries   = "parked as damaged"
	unparkedEntries = "returned after a repair"
)

// flips is what the checker knows of damaged payloads.
type flips struct {
	// flipped has each record whose payload has ever been damaged on some node, with the original payload if a flip did it.
	flipped map[record.Number][]byte
	// outstanding says that some payloads may still be damaged.
	outstanding bool
}

func (f *flips) mayBeDamaged(e *entry) bool {
	_, message := f.flipped[e.number]
	_, overlay := f.flipped[e.overlay]
	return message || overlay
}

// actOnDamage flips a bit, or begins a task that deals with earlier flips.
func (w *world) actOnDamage() {
	if w.task != nil || w.damage != nil || w.lockstep || w.plant != nothingPlanted || !w.serving() {
		return
	}
	switch n := w.rng.IntN(10); {
	case n < 5 || !w.checker.outstanding:
		w.flipPayload()
	case n < 7 && w.peer != nil:
		w.peer.beginSelfRepair()
	case n < 8:
		w.beginScrub()
	case n < 9:
		w.beginRepair()
	case !w.node.Follows() && w.manager != nil:
		k, ctx := w.manager, w.working
		w.begin(erasing, func() error {
			_, err := k.Salvage(ctx, true, record.Actor{})
			return err
		})
	}
}

// A chunkLocation is where the stored bytes of a chunk are in their file.
type chunkLocation struct{ at, size, payloads int }

// chunksIn reads a file as docs/format.md describes it.
func chunksIn(file []byte) (chunks []chunkLocation) {
	u32 := func(at int) int { return int(binary.LittleEndian.Uint32(file[at:])) }
	for at := 0; at < len(file); {
		size, n := binary.Uvarint(file[at:])
		header := at + n
		table := header + 160 + u32(header+72)
		stored := table + 13*u32(header+76)
		for row := table; row < table+13*u32(header+76); row += 13 {
			if u32(row+5) > 0 {
				chunks = append(chunks, chunkLocation{stored, u32(row + 5), u32(row + 1)})
			}
			stored += u32(row + 5)
		}
		at = header + int(size)
	}
	return chunks
}

// committedFiles returns the committed part of each file of blocks, by name.
func committedFiles(log *wal.Reader) files {
	all, source := files{}, must(log.Copy())
	for _, name := range source.Names {
		if !strings.HasPrefix(name, "snapshots/") && !strings.HasPrefix(name, "erasures/") {
			var data bytes.Buffer
			check(source.WriteFile(&data, name))
			all[name] = data.Bytes()
		}
	}
	return all
}

func (w *world) flipPayload() {
	if len(w.disk.waiting) > 0 || w.node.Log().End().Block == 0 {
		return
	}
	log := w.node.Log()
	all := committedFiles(log)
	names := slices.Sorted(maps.Keys(all))
	name := pick(w.rng, names...)
	data := all[name]
	if !strings.Contains(name, "/") {
		// After a crash, damage to the last block could be mistaken for a torn write.
		data = allButLastBlock(data)
	}
	chunks := chunksIn(data)
	if len(chunks) == 0 {
		return
	}
	// The latest messages are the likeliest to be queued.
	chunk := chunks[max(w.rng.IntN(len(chunks)), w.rng.IntN(len(chunks)))]
	before := must(salvage.PatchPayloads(io.Discard, bytes.NewReader(data), nil))
	at := chunk.at + w.rng.IntN(chunk.size)
	data[at] ^= 1 << w.rng.IntN(8)
	hit := slices.DeleteFunc(must(salvage.PatchPayloads(io.Discard, bytes.NewReader(data), nil)), func(n uint64) bool { return slices.Contains(before, n) })
	if len(hit) == 0 {
		return
	}
	if len(hit) != chunk.payloads {
		violate(6, "a flip in a chunk of %d payloads damages those of %v", chunk.payloads, hit)
	}
	check(salvage.ReadPayloads(must(log.Copy()), log.ID(), hit, func(r wal.Record, sound []byte) error {
		w.checker.flipped[record.Number(r.Number)] = bytes.Clone(sound)
		return nil
	}))
	path := filepath.Join(w.disk.logDir, name)
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	must(f.WriteAt(data[at:at+1], int64(at)))
	check(f.Close())
	w.disk.sync(path)
	w.checker.outstanding = true
	w.report.event(flipsMade)
	w.report.trace("it is in %s, and holds %v", path, hit)
}

// findDamage reads the whole log, as a scrub does.
func findDamage(ctx context.Context, log *wal.Reader) error {
	err := log.Verify(ctx, func(wal.Record, []byte) error { return nil }, func(wal.Position) error { return nil })
	if errors.As(err, new(logdir.DamagedChunks)) {
		return nil
	}
	return err
}

func (w *world) beginScrub() {
	n, ctx := w.node, w.working
	w.begin("a scrub", func() error {
		if err := findDamage(ctx, n.Log()); err != nil {
			return err
		}
		return n.ReconcileDamage(ctx)
	})
}

// beginRepair repairs this machine's files from a copy of them that has no flips.
func (w *world) beginRepair() {
	n, ctx, sound := w.node, w.working, map[uint64][]byte{}
	for number, payload := range w.checker.flipped {
		sound[uint64(number)] = payload
	}
	repaired, damaged := files{}, []string{}
	for name, data := range committedFiles(n.Log()) {
		var file bytes.Buffer
		must(salvage.PatchPayloads(&file, bytes.NewReader(data), sound))
		if repaired[name] = file.Bytes(); !bytes.Equal(repaired[name], data) {
			damaged = append(damaged, name)
		}
	}
	from := logdir.Copy{Names: slices.Sorted(maps.Keys(repaired)), ReadAt: func(name string, offset int64) ([]byte, error) { return repaired[name][offset:], nil }}
	rules := salvage.RepairRules{Pause: ctx.Err, MatchesHash: record.MatchesPayload}
	w.begin("a repair", func() error {
		for _, name := range slices.Sorted(slices.Values(damaged)) {
			if _, err := n.Storage().Repair(ctx, name, from, rules); err != nil {
				return err
			}
		}
		return n.ReconcileDamage(ctx)
	})
}

// noteDamage allows the broker to park what it finds damaged while its files have worse damage than a flip.
func (w *world) noteDamage() {
	if w.damage != nil {
		for _, n := range w.node.Log().Damaged().ToArray() {
			w.checker.flipped[record.Number(n)] = w.checker.flipped[record.Number(n)]
		}
	}
}

// checkParked requires, after a scrub, that exactly those entries are parked whose payloads this node cannot read.
func (w *world) checkParked() {
	known := w.node.Log().Damaged()
	for _, n := range known.ToArray() {
		if _, flipped := w.checker.flipped[record.Number(n)]; !flipped {
			violate(6, "the payload of record %d is taken for damaged, and no flip was in its chunk", n)
		}
	}
	for _, n := range slices.Sorted(maps.Keys(w.checker.queues)) {
		for _, e := range w.checker.queues[n].entries {
			if damaged := known.Contains(uint64(e.number)) || known.Contains(uint64(e.overlay)); e.status != unacked && damaged != (e.status == damagedEntry) {
				violate(6, "%v is %s in %s, and damaged=%v", e.message, e.status, w.checker.queues[n].name, damaged)
			}
		}
	}
	w.report.totals["parking checked after a scrub"]++
}

// parkIfDamaged does what a front end does with a delivery whose payload is damaged, and reports whether it is damaged.
func (ch *channel) parkIfDamaged(e *event.Event) bool {
	c := ch.connection
	_, err := c.node.Payload(e.Message)
	if err == nil && e.Overlay != 0 {
		_, err = c.node.Payload(e.Overlay)
	}
	if !errors.Is(err, wal.ErrDamaged) {
		return false
	} else if event.Is[event.Returned](e) {
		c.closed = true
		c.node.Disconnected(c.peer, "a return cannot be read")
		synctest.Wait()
		return true
	}
	c.world.report.trace("%v <- nothing, for the damaged message %d", ch, e.Message)
	empty, ok := c.node.ParkUnsent(c.peer, e, err)
	synctest.Wait()
	switch c.world.report.totals["damaged deliveries taken back"]++; {
	case !ok:
		c.closed = true
	case empty:
		ch.takeReply()
	case event.Is[event.Delivery](e):
		c.owed += e.Cost()
	}
	return true
}

// readDamage applies the records that park, unpark and discard damaged messages.
func (l *model) readDamage(r record.Record) {
	switch r := r.(type) {
	case *record.Park:
		if r.Reason != record.Damaged {
			return
		}
		for i := range r.Items {
			e := l.entryToPark(&r.Items[i])
			l.require(l.mayBeDamaged(e), 6, "it parks %v, which no flip has touched", e.message)
			l.require(e.status != damagedEntry, 6, "it parks %v twice", e.message)
			if e.was, e.status = e.status, damagedEntry; e.was == unacked || e.was == parkedEntry {
				e.was = ready
			}
			l.totals[parkedEntries]++
		}
	case *record.Unpark:
		for i := 0; r.Repaired && i < len(r.Items); i++ {
			l.reinstate(&r.Items[i])
			l.totals[unparkedEntries]++
		}
	case *record.Discard:
		for i := 0; r.Reason != record.Requested && i < len(r.Items); i++ {
			it := &r.Items[i]
			e := l.entryToPark(it)
			l.require(l.mayBeDamaged(e), 6, "it gives up %v, which no flip has touched", e.message)
			l.totals["given up as damaged"]++
			if q := l.queues[it.Queue]; r.Overlays {
				e.overlay = 0
				l.reinstate(it)
			} else if q != nil {
				q.remove(e)
			} else {
				delete(l.exchanges[it.Queue].parked, it.Message)
			}
		}
	}
}

// entryToPark finds an entry in any state. It takes one out of an exchange's delayed messages, and puts back one that an auto-ack has removed.
func (l *model) entryToPark(it *record.Item) *entry {
	if x := l.exchanges[it.Queue]; x != nil {
		if due, delayed := x.delayed[it.Message]; delayed {
			delete(x.delayed, it.Message)
			x.parked[it.Message] = &entry{message: l.messages[it.Message], number: it.Message, deadline: due, status: waiting}
		}
		l.require(x.parked[it.Message] != nil, 6, "exchange %s does not hold %v", x.name, l.messages[it.Message])
		return x.parked[it.Message]
	}
	q := l.queues[it.Queue]
	if e := q.unsent[it.Position]; it.AutoAck {
		l.require(e != nil, 6, "it brings back %v, which a client has got", l.messages[it.Message])
		delete(q.unsent, it.Position)
		at := slices.IndexFunc(q.entries, func(later *entry) bool { return later.place > e.place })
		if at < 0 {
			at = len(q.entries)
		}
		q.entries = slices.Insert(q.entries, at, e)
	}
	i := slices.IndexFunc(q.entries, func(e *entry) bool { return e.place == it.Position && e.number == it.Message })
	l.require(i >= 0, 6, "%s does not hold %v", q.name, l.messages[it.Message])
	return q.entries[i]
}

func (l *model) reinstate(it *record.Item) {
	e := l.entryToPark(it)
	if e.status == damagedEntry {
		e.status = e.was
	} else {
		// An entry that was discarded before it was parked comes back Ready.
		e.status = ready
	}
	if x := l.exchanges[it.Queue]; x != nil {
		x.delayed[it.Message] = e.deadline
		delete(x.parked, it.Message)
	}
}

// repairFlips leaves a single broker without damage, and with nothing parked.
func (w *world) repairFlips() {
	if len(w.checker.flipped) > 0 {
		w.beginRepair()
		w.drain()
		w.checker.outstanding = false
	}
}

// scrubAndCheck is for a single broker that has just started.
func (w *world) scrubAndCheck() {
	if w.checker.outstanding && w.damage == nil && w.chance(40) {
		if w.beginScrub(); w.audit() {
			w.checkParked()
		}
		if w.chance(40) {
			w.repairFlips()
		}
	}
}

// repairFlips repairs each node. The leader must then have unparked everything that any leader had parked.
func (s *clusterSim) repairFlips() {
	if !s.checker.outstanding {
		return
	}
	leader := s.anyPeer((*peer).leads)
	leader.beginScrub()
	s.auditAll()
	leader.checkParked()
	s.repairEachOther()
	for _, p := range s.peers {
		p.beginRepair()
		s.awaitHealthy()
	}
	s.checker.outstanding = false
	s.auditAll()
	s.anyPeer((*peer).leads).checkParked()
}
