package recovery

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/format"
)

// A scenario is a running directory: 10 records, a checkpoint, and 7 more records.
type scenario struct {
	*run
	index, log, segment string
}

func newScenario(t *testing.T) *scenario {
	dir := filepath.Join(t.TempDir(), "data")
	s := &scenario{run: start(t, dir, Options{}), index: filepath.Join(dir, "index"), log: filepath.Join(dir, "log")}
	s.segment = filepath.Join(s.log, "00000000000000000001")
	s.traffic(4)
	s.checkpoint()
	s.traffic(4)
	return s
}

// corrupt alters the byte of the segment at which a text last occurs.
func (s *scenario) corrupt(text string) {
	edit(s.t, s.segment, func(b []byte) []byte { b[bytes.LastIndex(b, []byte(text))]++; return b })
}

// corruptRecordsBefore alters the first record of the block in which a text last occurs.
func (s *scenario) corruptRecordsBefore(text string) {
	const headerSize = 160
	edit(s.t, s.segment, func(b []byte) []byte {
		b[bytes.LastIndex(b[:bytes.LastIndex(b, []byte(text))], []byte("SPLB"))+headerSize]++
		return b
	})
}

// cutAfter shortens the segment to end with a text.
func (s *scenario) cutAfter(text string) {
	edit(s.t, s.segment, func(b []byte) []byte { return b[:bytes.Index(b, []byte(text))+len(text)] })
}

// cases has at least one case for each row of the package comment's table.
var cases = []struct {
	found string
	// arrange ends the run and returns the digest that recovery must reach.
	arrange func(t *testing.T, s *scenario) string

	report  Report // with 1 for any TornBytes, and a part of Rebuilt
	index   string // as Verify finds it
	refusal error
	says    string
}{
	{
		found:   "a log that ends at its clean-stop mark",
		arrange: func(_ *testing.T, s *scenario) string { s.checkpoint(); return s.stopCleanly() },
		report:  Report{CleanStop: true}, index: indexAgrees,
	}, {
		found:   "a log without the mark, and a checkpoint behind it",
		arrange: func(_ *testing.T, s *scenario) string { return s.crash() },
		report:  Report{Replayed: 7}, index: indexAgrees,
	}, {
		found: "a checkpoint from the middle of a block",
		arrange: func(t *testing.T, s *scenario) string {
			s.apply(publication(nil), []byte{})
			frozen := s.State.Freeze()
			must(t, errors.Join(frozen.Commit(s.traffic(2)), s.State.Flush()))
			return s.crash()
		},
		report: Report{Replayed: 5}, index: indexAgrees,
	}, {
		found: "a last block that was cut short",
		arrange: func(_ *testing.T, s *scenario) string {
			digest := s.State.Digest()
			s.traffic(2)
			s.crash()
			s.cutAfter("message 18")
			return digest
		},
		report: Report{TornBytes: 1, Replayed: 7}, index: indexAgrees,
	}, {
		found: "a fault in the last block's payloads",
		arrange: func(_ *testing.T, s *scenario) string {
			digest := s.State.Digest()
			s.traffic(2)
			s.crash()
			s.corrupt("message 19")
			return digest
		},
		report: Report{TornBytes: 1, Replayed: 7}, index: indexAgrees,
	}, {
		found: "a fault before a later block",
		arrange: func(_ *testing.T, s *scenario) string {
			s.traffic(2)
			s.crash()
			s.corruptRecordsBefore("message 11")
			return ""
		},
		refusal: wal.ErrDamaged, says: "00000000000000000001, byte ",
	}, {
		found: "a fault before a later segment",
		arrange: func(t *testing.T, s *scenario) string {
			s.crash()
			s.run = start(t, s.dir, Options{Log: wal.Options{SegmentSize: 1}})
			s.traffic(2)
			s.crash()
			s.segment = filepath.Join(s.log, "00000000000000000003")
			s.corruptRecordsBefore("message 19")
			return ""
		},
		refusal: wal.ErrDamaged, says: "00000000000000000003, byte ",
	}, {
		found:   "a log that ends before the mark",
		arrange: func(_ *testing.T, s *scenario) string { s.stopCleanly(); s.cutAfter("message 7"); return "" },
		refusal: wal.ErrDamaged, says: "the clean-stop mark shows",
	}, {
		found:   "a log that ends before its checkpoint",
		arrange: func(_ *testing.T, s *scenario) string { s.checkpoint(); s.crash(); s.cutAfter("message 7"); return "" },
		refusal: wal.ErrDamaged, says: "the index's checkpoint shows",
	}, {
		found:   "a fault in a last block that its checkpoint vouches for",
		arrange: func(_ *testing.T, s *scenario) string { s.checkpoint(); s.crash(); s.corrupt("message 11"); return "" },
		refusal: wal.ErrDamaged, says: "fails its checksum",
	}, {
		found: "a checkpoint and no segment",
		arrange: func(t *testing.T, s *scenario) string {
			s.crash()
			must(t, os.Remove(s.segment))
			return ""
		},
		refusal: wal.ErrDamaged, says: "delete the index directory",
	}, {
		found: "blocks in a newer format",
		arrange: func(t *testing.T, s *scenario) string {
			s.crash()
			edit(t, s.segment, func(b []byte) []byte {
				h := b[bytes.LastIndex(b, []byte("SPLB")):]
				h[4] = 2
				binary.LittleEndian.PutUint32(h[156:], crc32.Checksum(h[:156], crc32.MakeTable(crc32.Castagnoli)))
				return b
			})
			return ""
		},
		refusal: wal.ErrNewerFormat, says: "format version 2",
	}, {
		found:   "records in a newer format",
		arrange: func(_ *testing.T, s *scenario) string { s.logWithoutApplying([]byte{255}); return s.crash() },
		refusal: record.ErrNewer, says: "record 18",
	}, {
		found:   "a log that another process has open",
		arrange: func(t *testing.T, s *scenario) string { must(t, s.stop()); t.Cleanup(func() { s.crash() }); return "" },
		refusal: wal.ErrLocked, says: "broker is running",
	}, {
		found: "no index",
		arrange: func(t *testing.T, s *scenario) string {
			digest := s.stopCleanly()
			must(t, os.RemoveAll(s.index))
			return digest
		},
		report: Report{CleanStop: true, Rebuilt: whyMissing, Replayed: 17}, index: indexMissing,
	}, {
		found: "an emptied index",
		arrange: func(t *testing.T, s *scenario) string {
			digest := s.crash()
			replaceDir(t, s.index, t.TempDir())
			return digest
		},
		report: Report{Rebuilt: whyMissing, Replayed: 17}, index: indexMissing,
	}, {
		found: "an unreadable index",
		arrange: func(t *testing.T, s *scenario) string {
			digest := s.crash()
			tables, err := filepath.Glob(filepath.Join(s.index, "*.sst"))
			must(t, err)
			edit(t, tables[0], func(b []byte) []byte { b[10]++; return b })
			return digest
		},
		report: Report{Rebuilt: "the index is damaged", Replayed: 17}, index: indexDamaged,
	}, {
		found: "another log's index, which is ahead",
		arrange: func(t *testing.T, s *scenario) string {
			other := newScenario(t)
			other.traffic(9)
			other.checkpoint()
			other.crash()
			digest := s.crash()
			replaceDir(t, s.index, other.index)
			return digest
		},
		report: Report{Rebuilt: whyForeign, Replayed: 17}, index: indexDamaged,
	}, {
		found: "a checkpoint with another chain",
		arrange: func(t *testing.T, s *scenario) string {
			s.crash()
			fork := t.TempDir()
			replaceDir(t, fork, s.dir)
			other := start(t, fork, Options{})
			other.traffic(3)
			other.checkpoint()
			other.crash()
			s.run = start(t, s.dir, Options{})
			s.traffic(2)
			digest := s.crash()
			replaceDir(t, s.index, filepath.Join(fork, "index"))
			return digest
		},
		report: Report{Rebuilt: whyChain, Replayed: 22}, index: indexDamaged,
	}, {
		found: "a checkpoint that later records don't fit",
		arrange: func(t *testing.T, s *scenario) string {
			s.traffic(2)
			digest := s.crash()
			falsify(t, s, func(p *record.Publish) { p.Route = record.Route{} })
			return digest
		},
		report: Report{Rebuilt: "does not fit", Replayed: 22}, index: indexDamaged,
	}, {
		found: "a record that fits no fold of the log",
		arrange: func(_ *testing.T, s *scenario) string {
			s.logWithoutApplying(record.Encode(&record.Purge{Queue: 99}))
			return s.crash()
		},
		refusal: wal.ErrDamaged, says: "record 18",
	},
}

// falsify checkpoints the scenario's 17th record with message 11 altered, under a valid commit position.
func falsify(t *testing.T, s *scenario, alter func(*record.Publish)) {
	log, err := wal.OpenReader(s.log)
	must(t, err)
	defer log.Close()
	state, err := index.Open(s.index, nil)
	must(t, err)
	must(t, log.Scan(t.Context(), uint64(state.Record())+1, func(r wal.Record) error {
		decoded, err := record.Decode(r.Body)
		if err != nil || r.Number > 17 {
			return err
		}
		if r.Number == 11 {
			alter(decoded.(*record.Publish))
		}
		return state.Apply(record.Number(r.Number), record.Time(r.Time), decoded)
	}))
	must(t, errors.Join(state.Checkpoint(log.End()), state.Close()))
}

func TestEachCaseOfTheRecoveryTable(t *testing.T) {
	for _, c := range cases {
		t.Run(c.found, func(t *testing.T) {
			s := newScenario(t)
			digest := c.arrange(t, s)
			temporary := t.TempDir()
			t.Setenv("TMPDIR", temporary)
			before, logBefore := snapshot(t, s.dir), snapshot(t, s.log)
			refused := func(err error) bool {
				t.Helper()
				if !errors.Is(err, c.refusal) || (err != nil && !strings.Contains(err.Error(), c.says)) {
					t.Fatalf("got %v, want %v with %q", err, c.refusal, c.says)
				}
				return err != nil
			}
			found := func(state *index.State, got Report) {
				t.Helper()
				if got.Rebuilt != "" && c.report.Rebuilt != "" && strings.Contains(got.Rebuilt, c.report.Rebuilt) {
					got.Rebuilt = c.report.Rebuilt
				}
				if got.TornBytes, got.TornFile = min(got.TornBytes, 1), ""; got != c.report || state.Digest() != digest {
					t.Fatalf("got %+v and digest %s, want %+v and %s", got, state.Digest(), c.report, digest)
				}
			}

			if in, err := Inspect(t.Context(), datadir.Dir(s.dir), nil); !refused(err) {
				found(in.State, in.Report)
				must(t, in.Close())
			}
			switch v, err := Verify(t.Context(), datadir.Dir(s.dir), nil); {
			case errors.Is(c.refusal, wal.ErrDamaged):
				if must(t, err); v.OK || v.Problems[0].Part != "log" || !strings.Contains(v.Problems[0].Message, c.says) {
					t.Errorf("Verify gave %+v", v)
				}
			case !refused(err) && (v.Index != c.index || v.OK != (c.index != indexDamaged) || v.Digest != digest):
				t.Errorf("Verify gave %+v, want the index %s", v, c.index)
			}
			if left, _ := os.ReadDir(temporary); len(left) > 0 || !maps.Equal(snapshot(t, s.dir), before) {
				t.Fatalf("looking changed the directory, or left %v", left)
			}

			var logged bytes.Buffer
			recovered, err := Open(t.Context(), datadir.Dir(s.dir), Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
			if refused(err) {
				if !maps.Equal(snapshot(t, s.log), logBefore) {
					t.Error("a refusal changed the log")
				}
				return
			}
			report := recovered.Report
			found(recovered.State, report)
			must(t, errors.Join(recovered.State.Close(), recovered.Log.Close()))
			torn := snapshot(t, filepath.Join(s.dir, "torn"))[report.TornFile]
			kept := snapshot(t, s.log)[s.segment] + torn
			if filled := format.AppendFiller([]byte(kept), int64(len(kept)), int64(len(logBefore[s.segment]))); int64(len(torn)) != report.TornBytes || string(filled) != logBefore[s.segment] {
				t.Errorf("the segment and %q do not add up to what was there", report.TornFile)
			}
			if warned := logged.Len() > 0; warned != (report.TornBytes > 0 || report.Rebuilt != "") {
				t.Errorf("%+v was logged as %q", report, &logged)
			}
			requireUsable(t, s.dir)
		})
	}
}

// requireUsable checks that a recovered directory needs no more repair, and takes more traffic.
func requireUsable(t *testing.T, dir string) {
	r := start(t, dir, Options{})
	if r.Report.Rebuilt != "" || r.Report.TornBytes != 0 {
		t.Errorf("the next start found %+v", r.Report)
	}
	r.traffic(3)
	r.checkpoint()
	digest := r.stopCleanly()
	v, err := Verify(t.Context(), datadir.Dir(dir), nil)
	must(t, err)
	if !v.OK || !v.CleanStop || v.Index != indexAgrees || v.Digest != digest {
		t.Errorf("afterwards Verify gave %+v", v)
	}
}

func TestFreshDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "data")
	if _, err := Inspect(t.Context(), datadir.Dir(dir), nil); !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "is not a data directory, since it has no log;") {
		t.Errorf("Inspect gave %v", err)
	}
	for range 2 { // the second time, the log exists and has no record
		r, err := Open(t.Context(), datadir.Dir(dir), Options{})
		must(t, err)
		if r.Report != (Report{Fresh: true}) {
			t.Errorf("the report is %+v", r.Report)
		}
		must(t, errors.Join(r.State.Close(), r.Log.Close()))
	}
	for _, part := range []string{"", "log", "index"} {
		info, err := os.Stat(filepath.Join(dir, part))
		must(t, err)
		if info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v", info.Name(), info.Mode())
		}
	}
	requireUsable(t, dir)
}

var seedFlag = flag.Uint64("seed", 0, "seed of the random tests; 0 picks one")

func TestNoDamageToTheIndexChangesTheState(t *testing.T) {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	s := newScenario(t)
	s.checkpoint()
	s.traffic(3)
	digest := s.crash()
	intact := t.TempDir()
	replaceDir(t, intact, s.index)
	for _, path := range slices.Sorted(maps.Keys(snapshot(t, s.index))) {
		for how, harm := range []func(b []byte) []byte{
			nil,
			func(b []byte) []byte { return b[:rng.IntN(len(b)+1)] },
			func(b []byte) []byte {
				if len(b) > 0 {
					b[rng.IntN(len(b))] += byte(1 + rng.IntN(255))
				}
				return b
			},
		} {
			if replaceDir(t, s.index, intact); harm == nil {
				must(t, os.Remove(path))
			} else {
				edit(t, path, harm)
			}
			in, err := Inspect(t.Context(), datadir.Dir(s.dir), nil)
			must(t, err)
			inspected := in.State.Digest()
			must(t, in.Close())
			if opened := start(t, s.dir, Options{}).crash(); opened != digest || inspected != digest {
				t.Errorf("harm %d to %s changed the digest", how, path)
			}
		}
	}
}

// backlog writes a log of about the given number of records, and no checkpoint.
func backlog(t testing.TB, records record.Number) (dir, digest string) {
	r := start(t, t.TempDir(), Options{})
	for r.State.Record() < records {
		r.traffic(5000)
	}
	return r.dir, r.crash()
}

func TestAnInterruptedRebuildResumes(t *testing.T) {
	dir, digest := backlog(t, 260_000)
	must(t, os.RemoveAll(filepath.Join(dir, "index")))
	ctx, cancel := context.WithCancel(t.Context())
	_, err := Open(ctx, datadir.Dir(dir), Options{Progress: func(done, _ uint64) {
		if done > 250_000 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}

	var last [2]uint64
	r := start(t, dir, Options{Progress: func(done, total uint64) { last = [2]uint64{done, total} }})
	if n := r.Report.Replayed; n > 70_000 || last != [2]uint64{n, n} {
		t.Errorf("the report is %+v, and progress ended at %v", r.Report, last)
	}
	if r.crash() != digest {
		t.Error("the digest has changed")
	}
}
