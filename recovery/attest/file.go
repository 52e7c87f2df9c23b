package attest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	// MaxHeads is the most heads that one check takes: 22 years of hourly heads.
	MaxHeads = 200_000
	// maxHeadSize is how many bytes are read for one head, at most.
	maxHeadSize = 16 << 10
	// headSize bounds a head's fields together, in bytes.
	headSize = 512
)

// AppendHeads reads JSON objects up to the end of r, which must have at least one.
func AppendHeads(heads []Head, r io.Reader) ([]Head, error) {
	limited := &io.LimitedReader{R: r}
	for decoder, n := json.NewDecoder(limited), 1; ; n++ {
		var h Head
		limited.N = maxHeadSize
		switch err := decoder.Decode(&h); {
		case errors.Is(err, io.EOF) && limited.N > 0 && n == 1:
			return nil, errors.New("it is empty; give the lines that spoor head printed")
		case errors.Is(err, io.EOF) && limited.N > 0:
			return heads, nil
		case err != nil:
			return nil, fmt.Errorf("its entry %d is not a head (%w); give the lines that spoor head printed", n, err)
		case h.Signature == "" || len(h.Log)+len(h.Chain)+len(h.PublicKey)+len(h.Signature) > headSize:
			return nil, fmt.Errorf("its entry %d is not a head; give the lines that spoor head printed", n)
		case len(heads) == MaxHeads:
			return nil, fmt.Errorf("one check takes up to %d heads; leave out the oldest", MaxHeads)
		}
		heads = append(heads, h)
	}
}
