package recovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
)

func verify(t *testing.T, dir string) *Verification {
	t.Helper()
	v, err := Verify(t.Context(), datadir.Dir(dir), nil)
	must(t, err)
	return v
}

func TestVerificationAsJSON(t *testing.T) {
	s := newScenario(t)
	end := s.Log.Reader().End()
	digest := s.stopCleanly()
	got, err := json.Marshal(verify(t, s.dir))
	must(t, err)
	want := fmt.Sprintf(`{"ok":true,"blocks":%d,"records":17,"payloads":8,"chain":"%x","digest":"%s",`+
		`"clean_stop":true,"index":"agrees","index_record":10,"problems":[]}`, end.Block, end.Chain, digest)
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestVerifyFindsOneAlteredEntry(t *testing.T) {
	s := newScenario(t)
	s.crash()
	falsify(t, s, func(p *record.Publish) { p.Size++ })
	if v := verify(t, s.dir); v.OK || v.Index != indexDamaged || !strings.Contains(v.Problems[0].Message, "message 11") {
		t.Errorf("got %+v", v)
	}
}

func TestVerifyChecksEachPayloadAgainstItsRecord(t *testing.T) {
	s := newScenario(t)
	s.apply(publication([]byte("as published")), []byte("as rewritten"))
	s.apply(publication([]byte("lost")), nil)
	s.apply(&record.Stop{}, []byte("unvouched"))
	for range maxProblems {
		s.apply(publication(nil), []byte("more"))
	}
	s.commit()
	s.crash()
	v := verify(t, s.dir)
	if v.OK || len(v.Problems) != maxProblems {
		t.Fatalf("got %d problems", len(v.Problems))
	}
	for i, p := range v.Problems {
		if p.Part != "log" || p.Record != uint64(18+i) {
			t.Errorf("problem %d is %+v", i, p)
		}
	}
}

// Open reads only the end of the log, so damage further back is left for Verify to find.
func TestVerifyFindsDamageInOldHistory(t *testing.T) {
	var options Options
	options.Log.SegmentSize = 1
	r := start(t, t.TempDir(), options)
	for range 4 {
		r.traffic(2)
	}
	r.checkpoint()
	r.stopCleanly()
	path := filepath.Join(r.dir, "log", "00000000000000000002")
	edit(t, path, func(b []byte) []byte { b[len(b)-1]++; return b })

	start(t, r.dir, options).crash()
	if v := verify(t, r.dir); v.OK || v.Blocks != 4 || v.Index != indexAgrees || v.PayloadsDamaged != 2 || v.PayloadsGone != 0 ||
		v.Problems[0].File != path || v.Problems[0].Offset == 0 || v.Problems[0].Payloads != 2 {
		t.Errorf("got %+v", v)
	}
}

func TestVerifyFailsBytesAfterACleanStop(t *testing.T) {
	s := newScenario(t)
	s.stopCleanly()
	edit(t, s.segment, func(b []byte) []byte { return append(b, 0) })
	if v := verify(t, s.dir); v.OK || v.Problems[0].File != s.segment {
		t.Errorf("got %+v", v)
	}
}

func TestVerifyRunning(t *testing.T) {
	s := newScenario(t)
	defer s.crash()
	check := func(ctx context.Context, progress func(done, total uint64)) (*Verification, error) {
		view, err := s.State.ReadOnlyState()
		must(t, err)
		defer view.Close()
		return VerifyRunning(ctx, s.Log.Reader(), view, progress)
	}
	digest := s.State.Digest()
	v, err := check(t.Context(), func(_, _ uint64) { s.traffic(2); s.checkpoint() })
	must(t, err)
	if !v.OK || v.Index != indexAgrees || v.IndexRecord != 10 || v.Records != 17 || v.Digest != digest || s.State.Record() != 22 {
		t.Errorf("got %+v", v)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := check(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}

	must(t, os.Truncate(s.segment, 100))
	v, err = check(t.Context(), nil)
	must(t, err)
	if v.OK || v.Problems[0].File != s.segment {
		t.Errorf("got %+v", v)
	}
}
