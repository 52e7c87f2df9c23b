package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// testReplica is a Replica, and what it should hold if all that it has written were committed.
type testReplica struct {
	*Replica
	*history
	t   testing.TB
	dir string
}

// newReplica turns a single node's log of one block into a replica.
func newReplica(t testing.TB, options Options) *testReplica {
	dir := t.TempDir()
	l := startLog(t, dir, options, &history{})
	l.commit(text(50))
	l.stopCleanly()
	must(t, logdir.New(l.Reader().Path, l.Reader().LogID, nil).WriteVote(Vote{Node: 1})) // without the hook of the options
	return openReplica(t, dir, options, l.history)
}

func openReplica(t testing.TB, dir string, options Options, h *history) *testReplica {
	t.Helper()
	r, err := OpenReplica(dir, options)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return &testReplica{r, h, t, dir}
}

func (r *testReplica) reopen(options Options) *testReplica {
	must(r.t, r.Close())
	return openReplica(r.t, r.dir, options, r.history)
}

// twin returns another node with the committed log.
func (r *testReplica) twin(options Options) *testReplica {
	var stream bytes.Buffer
	dir := filepath.Join(r.t.TempDir(), "log")
	must(r.t, errors.Join(r.Reader().Send(r.t.Context(), &stream), logdir.Receive(&stream, dir)))
	return openReplica(r.t, dir, options, r.upTo(int(r.Reader().End().Block)))
}

// seal makes the blocks that a leader would after a given one, and has the history end with them.
func (r *testReplica) seal(rng *rand.Rand, term, after uint64, blocks int) (entries []Entry) {
	from := r.reader.last
	if i := int(after - r.Reader().End().Block); i > 0 {
		from = r.reader.uncommitted[i-1]
	}
	r.history = r.upTo(int(after))
	l := &testLog{Writer: &Writer{Group: r.newGroup(&from)}, history: r.history, t: r.t}
	end := r.Reader().End()
	l.committed.Store(&end)
	for range blocks {
		l.add(nil, noise(rng, 40+rng.IntN(100)), text(rng.IntN(400)))
		data := slices.Clone(l.Seal(term))
		entries = append(entries, Entry{Index: l.last.Index, Term: term, Data: data})
		r.ends = append(r.ends, l.last.End())
	}
	l.Fail(ErrClosed)
	return entries
}

func (r *testReplica) grow(rng *rand.Rand, term, after uint64, blocks int) []Entry {
	r.t.Helper()
	entries := r.seal(rng, term, after, blocks)
	must(r.t, r.Write(entries))
	return entries
}

// shows requires readers to see exactly the given number of blocks.
func (r *testReplica) shows(blocks uint64) {
	r.t.Helper()
	if got := r.Reader().End().Block; got != blocks {
		r.t.Fatalf("readers see %d blocks, want %d", got, blocks)
	}
	must(r.t, r.upTo(int(blocks)).check(r.t, r.Reader()))
}

func sameEntries(a, b []Entry) bool {
	return slices.EqualFunc(a, b, func(a, b Entry) bool { return a.Index == b.Index && a.Term == b.Term && bytes.Equal(a.Data, b.Data) })
}

func TestBlocksAreHiddenUntilSomethingShowsThemCommitted(t *testing.T) {
	rng, r := seeded(t), newReplica(t, Options{SegmentSize: 700})
	entries := r.grow(rng, 1, 1, 4)
	r.shows(1)
	r.Commit(3)
	r.shows(3)
	entries = append(entries, r.grow(rng, 1, 5, 1)...)
	r.Commit(5)

	r = r.reopen(Options{})
	r.shows(3) // as the last header says
	if uncommitted, err := r.Uncommitted(); err != nil || !sameEntries(uncommitted, entries[2:]) || r.Reader().Last() != (BlockID{Term: 1, Index: 6}) {
		t.Fatalf("it holds %d blocks up to %v: %v", len(uncommitted), r.Reader().Last(), err)
	}
	r.Reader().MarkCommitted(Position{Block: 5, Record: r.ends[4].Record})
	r.shows(3)
	r.Reader().MarkCommitted(r.ends[3])
	r.shows(4)
	must(t, r.MarkCleanStop())
	r.reopen(Options{}).shows(4)
}

func TestRandomWritesTruncationsAndBulkWritesKeepWhatIsCommitted(t *testing.T) {
	rng := seeded(t)
	options := func() Options { return Options{SegmentSize: []int{300, 1500, 0}[rng.IntN(3)]} }
	r := newReplica(t, options())
	for term := uint64(1); term <= 20; term++ {
		end, last := r.Reader().End().Block, r.Reader().Last().Index
		r.grow(rng, term, end+rng.Uint64N(last-end+1), []int{1, 2, 4, bulkWriteBlocks}[rng.IntN(4)])
		if rng.IntN(2) == 0 {
			r = r.reopen(options())
		}
		if got := r.Reader().Last(); got != (BlockID{Term: term, Index: uint64(len(r.ends))}) || r.Reader().End().Block != end {
			t.Fatalf("in term %d the log ends at %v, and shows %d blocks in place of %d", term, got, r.Reader().End().Block, end)
		}
		r.Commit(end + rng.Uint64N(uint64(len(r.ends))-end+1))
	}
	r.Commit(uint64(len(r.ends)))
	r.shows(uint64(len(r.ends)))
}

func TestACrashAtEachStepOfATruncationAndABulkWriteLeavesOneLogOrTheOther(t *testing.T) {
	for steps, done := 0, false; !done; steps++ {
		rng, left := rand.New(rand.NewPCG(1, 1)), 1<<30
		r := newReplica(t, Options{SegmentSize: 700, Intercept: func(_, _ string) error {
			if left--; left < 0 {
				return os.ErrClosed
			}
			return nil
		}})
		r.grow(rng, 1, 1, 6)
		old := r.history
		entries := r.seal(rng, 2, 2, bulkWriteBlocks)
		left = steps
		done = r.Write(entries) == nil
		r = r.reopen(Options{})
		last := r.Reader().Last()
		if last.Term < 2 {
			r.history = old
		}
		if last.Index < 2 || (done || last.Term == 2) && last != (BlockID{Term: 2, Index: 2 + bulkWriteBlocks}) {
			t.Fatalf("after %d steps the log ends at %v", steps, last)
		}
		r.Commit(last.Index)
		r.shows(last.Index)
	}
}

func TestABlockThatDoesNotFitIsRefused(t *testing.T) {
	rng := seeded(t)
	for name, change := range map[string]func(committed, next []Entry) Entry{
		"in a committed one's place": func(committed, _ []Entry) Entry { return committed[0] },
		"after a gap":                func(_, next []Entry) Entry { return next[1] },
		"of another term":            func(_, next []Entry) Entry { return Entry{3, 9, next[0].Data} },
		"cut short":                  func(_, next []Entry) Entry { return Entry{3, 1, next[0].Data[:format.HeaderSize+1]} },
		"of another log":             func(_, _ []Entry) Entry { return newReplica(t, Options{}).seal(rng, 1, 1, 2)[1] },
	} {
		r := newReplica(t, Options{})
		committed := r.grow(rng, 1, 1, 1)
		r.Commit(2)
		if err := r.Write([]Entry{change(committed, r.seal(rng, 1, 2, 2))}); err == nil || r.Reader().Last() != (BlockID{Term: 1, Index: 2}) {
			t.Errorf("a block %s gives %v, and the log ends at %v", name, err, r.Reader().Last())
		}
	}
}

func TestEntriesFromTheArchiveMakeTheSameLogWithoutWhatIsErased(t *testing.T) {
	rng, r := seeded(t), newReplica(t, Options{SegmentSize: 700})
	follower := r.twin(Options{})
	written := r.grow(rng, 1, 1, 12)
	must(t, r.Write([]Entry{{Index: 14, Term: 2}}))
	end := r.Commit(14)
	if got, err := r.Entries(2, 13, 1<<20); err != nil || !sameEntries(got, written) {
		t.Fatalf("the segments give other blocks than were written: %v", err)
	}
	m := newModel(r.history)
	m.erased = []uint64{3, 4, 10}
	l := &testLog{Writer: &Writer{Store: r.Store}, t: t}
	must(t, errors.Join(l.archiveAll(), m.apply(l)))

	for next := uint64(2); next <= 14; {
		entries, err := r.Entries(next, 14, 1+rng.IntN(3000))
		must(t, errors.Join(err, follower.Write(entries)))
		next += uint64(len(entries))
	}
	if got := follower.Commit(14); got != end {
		t.Fatalf("the follower ends at %+v, want %+v", got, end)
	}
	must(t, follower.Reader().Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }))
	if listed, err := follower.Reader().Erasures(); err != nil || !slices.Equal(listed, m.erased) {
		t.Errorf("the follower lists %v as erased: %v", listed, err)
	}
	for _, e := range m.entries {
		payload, err := follower.Reader().Payload(e.Number)
		if slices.Contains(m.erased, e.Number) {
			wantError(t, err, ErrErased)
		} else if !bytes.Equal(payload, e.payload) {
			t.Errorf("payload %d differs: %v", e.Number, err)
		}
	}
}

func TestMaintenanceLeavesAVoteThatIsBeingSaved(t *testing.T) {
	var r *testReplica
	r = newReplica(t, Options{SegmentSize: 300, Intercept: func(op, path string) error {
		if op == "rename" && filepath.Base(path) == logdir.VoteName {
			return (&testLog{Writer: &Writer{Store: r.Store}, t: t}).archiveAll()
		}
		return nil
	}})
	r.grow(seeded(t), 1, 1, 3)
	r.Commit(4)
	vote := Vote{Node: 1, Term: 2, For: 3}
	must(t, r.SaveVote(vote))
	if got := r.reopen(Options{}).Vote(); got != vote {
		t.Errorf("the vote is %+v", got)
	}
}

func TestATornTailIsNotedAsMaybeLostBeforeItIsCut(t *testing.T) {
	flip := func(at int) func([]byte) []byte {
		return func(block []byte) []byte { block[(at+len(block))%len(block)] ^= 0x80; return block }
	}
	for name, c := range map[string]struct {
		tear func(block []byte) []byte
		want BlockID
		// Before filler, a block that lacks only a few bytes may be whole.
		nearlyWhole bool
		// unwritten is how many of the block's first bytes are still filler.
		unwritten int64
	}{
		"its payload has decayed":                  {tear: flip(-1), want: BlockID{Term: 3, Index: 3}},
		"its length has decayed":                   {tear: flip(1), want: BlockID{Term: 3, Index: 3}},
		"its header has decayed":                   {tear: flip(80), want: BlockID{Term: 4, Index: 3}},
		"it reads as zeros":                        {tear: func(b []byte) []byte { clear(b); return b }, want: BlockID{Term: 4, Index: 3}},
		"more was written after it":                {tear: func(b []byte) []byte { return append(flip(170)(b), make([]byte, 200)...) }, want: BlockID{Term: 4, Index: 3}},
		"it lacks its last byte":                   {tear: func(b []byte) []byte { return b[:len(b)-1] }, nearlyWhole: true},
		"it lacks its last 17 bytes":               {tear: func(b []byte) []byte { return b[:len(b)-17] }},
		"it is shorter than a block":               {tear: func(b []byte) []byte { return b[:format.HeaderSize-16] }},
		"its start is unwritten":                   {tear: slices.Clone[[]byte], unwritten: 40},
		"its start has decayed to a little filler": {tear: slices.Clone[[]byte], unwritten: 10, want: BlockID{Term: 4, Index: 3}},
		"it has only a header":                     {tear: func(b []byte) []byte { return b[:format.HeaderSize+1] }, nearlyWhole: true},
	} {
		run := func(t *testing.T, filler int64) {
			r := newReplica(t, Options{})
			must(t, r.SaveVote(Vote{Node: 1, Term: 4}))
			r.grow(seeded(t), 3, 1, 2)
			path, last := segmentPaths(t, r.dir)[0], r.reader.lastWritten()
			data := readFile(t, path)[:last.EndOffset()]
			data = append(data[:last.Offset], c.tear(data[last.Offset:])...)
			format.AppendFiller(data[:last.Offset], last.Offset, last.Offset+c.unwritten)
			writeFile(t, path, format.AppendFiller(data, int64(len(data)), int64(len(data))+filler))
			r = r.reopen(Options{Intercept: func(op, _ string) error {
				if op == "truncate" {
					return os.ErrClosed
				}
				return nil
			}})
			_, err := r.CutTornTail(t.TempDir())
			wantError(t, err, os.ErrClosed)
			if got := r.reopen(Options{}).Vote().MaybeLost; got != c.want {
				t.Errorf("the doubt is %v, want %v", got, c.want)
			}
		}
		t.Run(name, func(t *testing.T) { run(t, 0) })
		if !c.nearlyWhole {
			t.Run(name+" before filler", func(t *testing.T) { run(t, 1000) })
		}
	}
}

func TestADetachedLogIsASingleNodesWithAllItsBlocks(t *testing.T) {
	rng, r := seeded(t), newReplica(t, Options{})
	other := r.twin(Options{})
	must(t, other.Write(r.grow(rng, 1, 1, 3)))
	must(t, r.Close())
	_, err := Open(r.dir, Options{})
	wantError(t, err, ErrClustered)

	r = openReplica(t, r.dir, Options{}, r.history)
	must(t, r.Detach())
	entries, err := r.Entries(5, 5, 1)
	if must(t, errors.Join(err, r.Close())); other.Write(entries) == nil {
		t.Error("the cluster takes a block of the detached log")
	}
	l := startLog(t, r.dir, Options{}, r.history)
	l.commit(text(10))
	must(t, l.check(t, l.Reader()))
}

func TestATransferThatIsCutShortIsRefused(t *testing.T) {
	rng, r := seeded(t), newReplica(t, Options{SegmentSize: 700})
	r.grow(rng, 1, 1, 4)
	r.Commit(4)
	twin := r.twin(Options{})
	twin.Commit(twin.Reader().Last().Index)
	twin.shows(4)

	var stream bytes.Buffer
	must(t, r.Reader().Send(t.Context(), &stream))
	// Files begin at multiples of 512, and two empty blocks of that size follow the last name.
	for size := 0; size < stream.Len()-1024; size += 256 {
		if logdir.Receive(bytes.NewReader(stream.Bytes()[:size]), t.TempDir()) == nil {
			t.Errorf("%d bytes of %d pass for a log", size, stream.Len())
		}
	}
}

// FuzzReplica covers what a node takes from another, and its vote. It puts correct checksums around its input.
func FuzzReplica(f *testing.F) {
	const voteSize = 40
	r := newReplica(f, Options{})
	var stream bytes.Buffer
	must(f, r.Reader().Send(f.Context(), &stream))
	block := r.seal(rand.New(rand.NewPCG(1, 1)), 1, 1, 1)[0].Data
	f.Add(block, uint8(0))
	f.Add(make([]byte, voteSize), uint8(1))
	f.Add(stream.Bytes(), uint8(2))
	last := r.reader.lastWritten()
	must(f, r.Close())

	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		switch kind % 3 {
		case 0:
			e, bodies := Entry{2, 1, resealed(data)}, uint32(0)
			b, data, err := r.validate(&last, e)
			if err == nil {
				if erased, _ := format.ErasedRecords(&b.Header, data); len(erased) > int(b.Count) {
					t.Errorf("%d records have %d erased payloads", b.Count, len(erased))
				}
			}
			if err == nil && (e.EachBody(func([]byte) { bodies++ }) != nil || bodies != b.Count || b.Index != 2 || b.First != 2) {
				t.Errorf("%+v is admitted, with %d records", b.Header, bodies)
			}
		case 1:
			file := slices.Concat([]byte("SPVT\x01\x00"), r.reader.LogID[:], data)
			writeFile(t, filepath.Join(r.dir, logdir.VoteName), le.AppendUint32(file, checksum(file)))
			var vote Vote
			log, err := OpenReader(r.dir)
			if err == nil {
				vote, err = log.Vote(), log.Close()
			}
			if (err == nil) != (len(data) == voteSize) || err == nil && vote.MaybeLost.Index != le.Uint64(data[32:]) {
				t.Errorf("%x gives %+v, %v", data, vote, err)
			}
		case 2:
			parent := t.TempDir()
			_ = logdir.Receive(bytes.NewReader(data), datadir.Dir(parent).Log())
			size := 0
			for name, content := range files(t, parent) {
				if size += len(content); filepath.Dir(name) == "." && name != "log" || size > len(data) {
					t.Fatalf("a transfer of %d bytes has written %s, and %d bytes", len(data), name, size)
				}
			}
		}
	})
}

// resealed gives a block whose header is whole the checksum of the records that it has now.
func resealed(block []byte) []byte {
	h, err := format.DecodeHeader(block)
	if err != nil || h.Size() != int64(len(block)) {
		return block
	}
	block = slices.Clone(block)
	le.PutUint32(block[84:], checksum(block[format.HeaderSize:][:h.RecordsSize]))
	le.PutUint32(block[format.HeaderSize-4:], checksum(block[:format.HeaderSize-4]))
	return block
}
