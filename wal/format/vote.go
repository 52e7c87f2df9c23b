package format

import (
	"cmp"
	"errors"
)

const (
	voteMagic = "SPVT"
	voteSize  = 40
)

// Stamp names a block of a cluster's log. Of two logs, that with the greater
// last stamp has all that is committed of the other.
type Stamp struct{ Term, Index uint64 }

// Compare orders stamps.
func (s Stamp) Compare(t Stamp) int {
	return cmp.Or(cmp.Compare(s.Term, t.Term), cmp.Compare(s.Index, t.Index))
}

// Vote is what a node of a cluster must remember beside its blocks. It lies among
// them so that neither outlives the other: a node that has lost its log is a new node.
type Vote struct {
	// Node is this node's id. In Term, the latest that it knows of, it has voted For that one, or for none.
	Node, Term, For uint64
	// Doubt is how far the log may have reached before a torn tail was cut, or zero.
	Doubt Stamp
}

// Encode returns the bytes of the vote file.
func (v Vote) Encode(logID [16]byte) []byte {
	var body []byte
	for _, n := range [...]uint64{v.Node, v.Term, v.For, v.Doubt.Term, v.Doubt.Index} {
		body = le.AppendUint64(body, n)
	}
	return encodeMetadata(voteMagic, logID, body)
}

// DecodeVote decodes a vote file, which must belong to the given log unless logID is nil.
func DecodeVote(data []byte, logID *[16]byte) (Vote, error) {
	id, b, err := decodeMetadata(voteMagic, data)
	if err == nil && (logID != nil && id != *logID || len(b) != voteSize) {
		err = errors.New("this vote is not of the log that lies beside it")
	}
	if err != nil {
		return Vote{}, err
	}
	return Vote{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), Stamp{le.Uint64(b[24:]), le.Uint64(b[32:])}}, nil
}
