package payload

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/require"
)

func newStamper(json bool, size, messages int) *Stamper {
	return &Stamper{Pool: NewPool(json, size, messages)}
}

func TestAnyFlippedBitIsNoticed(t *testing.T) {
	want := Stamp{Publisher: 1<<16 - 1, Sequence: 1<<31 - 1, At: 1<<48 - 1}
	for _, s := range []*Stamper{newStamper(true, 64, 1), newStamper(true, 1024, 1), newStamper(false, 16, 1), newStamper(false, 100, 1)} {
		body := bytes.Clone(s.Body(0, want))
		got, intact := s.Check(body)
		require.True(t, intact)
		require.Equal(t, want, got)
		for bit := range 8 * len(body) {
			body[bit/8] ^= 1 << (bit % 8)
			_, intact := s.Check(body)
			require.False(t, intact, "bit %d of a %s body of %d bytes", bit, s.contentType(), s.size)
			body[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestJSONBodiesAreJSONOfTheExactSize(t *testing.T) {
	for size := MinSize(true); size < 700; size++ {
		body := newStamper(true, size, 1).Body(0, Stamp{})
		require.Len(t, body, size)
		require.True(t, json.Valid(body), "%s", body)
	}
}

// Bodies that compress too well would flatter a broker that compresses.
func TestBodiesCompressAsTheyClaim(t *testing.T) {
	for isJSON, want := range map[bool]struct{ least, most float64 }{true: {2, 3.5}, false: {0.99, 1.01}} {
		s := newStamper(isJSON, 1024, 1000)
		var all []byte
		for n := range 1000 {
			all = append(all, s.Body(n, Stamp{Sequence: n, At: time.Duration(n) * time.Microsecond})...)
		}
		ratio := float64(len(all)) / float64(len(s2.Encode(nil, all)))
		t.Logf("S2 shrinks %s bodies %.2f times", s.contentType(), ratio)
		require.True(t, ratio >= want.least && ratio <= want.most)
	}
}
