package recovery

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spoormq/spoor/internal/auth/keyfile"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery/attest"
)

func TestAHeadCatchesWhatChecksumsCannot(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key.pem")
	must(t, keyfile.CreatePair(keyFile))
	if keyfile.CreatePair(keyFile) == nil {
		t.Error("a key was overwritten")
	}
	private, err := keyfile.ReadPrivate(keyFile)
	must(t, err)
	public, err := keyfile.ReadPublic(keyFile + ".pub")
	must(t, err)
	if _, err := keyfile.ReadPrivate(keyFile + ".pub"); err == nil {
		t.Error("a public key passed for a private one")
	}

	// Each history goes on from the same first block, so all have the same log id.
	stem := start(t, t.TempDir(), Options{})
	stem.traffic(2)
	stem.crash()
	history := func(payloads ...string) (string, attest.Head) {
		dir := t.TempDir()
		replaceDir(t, dir, stem.dir)
		r := start(t, dir, Options{})
		for _, payload := range payloads {
			r.apply(publication([]byte(payload)), []byte(payload))
			r.commit()
		}
		head, err := attest.HeadOf(r.Log.Reader())
		must(t, err)
		r.stopCleanly()
		return dir, head
	}
	_, signed := history("pay 10", "pay 20")
	signed.Sign(private, time.Now())
	exported, err := json.Marshal(signed)
	must(t, err)
	var head attest.Head
	must(t, json.Unmarshal(exported, &head))
	if !head.SignedBy(public) {
		t.Fatal("the exported head has lost its signature")
	}

	for _, c := range []struct {
		name, want string
		payloads   []string
		alter      func(h *attest.Head, own attest.Head)
	}{
		{name: "the same", payloads: []string{"pay 10", "pay 20"}},
		{name: "grown", payloads: []string{"pay 10", "pay 20", "pay 30"}},
		{name: "rewritten", payloads: []string{"pay 99", "pay 20"}, want: "rewritten"},
		{name: "rewritten and grown", payloads: []string{"pay 99", "pay 20", "pay 30"}, want: "rewritten"},
		{name: "cut at a block", payloads: []string{"pay 10"}, want: "cut short"},
		{name: "head altered too", payloads: []string{"pay 99", "pay 20"}, want: "signature", alter: func(h *attest.Head, own attest.Head) { h.Chain = own.Chain }},
		{name: "no key", payloads: []string{"pay 10", "pay 20"}, want: "signature", alter: func(h *attest.Head, _ attest.Head) { h.PublicKey = "00" }},
	} {
		dir, own := history(c.payloads...)
		if v := verify(t, dir); !v.OK {
			t.Fatalf("%s: without a head, got %+v", c.name, v)
		}
		given := head
		if c.alter != nil {
			c.alter(&given, own)
		}
		v, err := Verify(t.Context(), datadir.Dir(dir), nil, given)
		must(t, err)
		if v.OK != (c.want == "") || v.OK != (v.Heads == 1) || !v.OK && !strings.Contains(v.Problems[0].Message, c.want) {
			t.Errorf("%s: got %+v", c.name, v)
		}
	}

	must(t, os.RemoveAll(stem.dir))
	other := start(t, stem.dir, Options{})
	other.commit()
	other.stopCleanly()
	if v, err := Verify(t.Context(), datadir.Dir(stem.dir), nil, head); err != nil || v.OK || !strings.Contains(v.Problems[0].Message, "another log") {
		t.Errorf("replaced: got %+v, %v", v, err)
	}
}
