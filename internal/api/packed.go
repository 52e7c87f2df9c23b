package api

import (
	"encoding/gob"
	"encoding/json"
	"io"

	"github.com/spoormq/spoor/replay"
)

// The content types of an answer's frames.
const (
	typeGob   = "application/x-gob"
	typeLines = "application/x-ndjson"
)

// A packedEvent is an event in a listing on the socket, whose frames are in gob
// and not in JSON: millions may come, and parsing JSON would take most of the time.
type packedEvent struct {
	Event replay.Event
	// Set has a bit for each field that is set, among those where gob cannot tell zero from nil.
	Set uint8
}

func pack(e replay.Event) packedEvent {
	p := packedEvent{Event: e}
	for i, set := range [...]bool{e.Queues != nil, e.Offset != nil, e.Redelivered != nil, e.Requeue != nil, e.Count != nil, e.Size != nil, e.Prefetch != nil} {
		if set {
			p.Set |= 1 << i
		}
	}
	return p
}

func (p *packedEvent) unpack() replay.Event {
	e := &p.Event
	if p.Set&1 != 0 && e.Queues == nil {
		e.Queues = []string{}
	}
	revive(&e.Offset, p.Set>>1)
	revive(&e.Redelivered, p.Set>>2)
	revive(&e.Requeue, p.Set>>3)
	revive(&e.Count, p.Set>>4)
	revive(&e.Size, p.Set>>5)
	revive(&e.Prefetch, p.Set>>6)
	return *e
}

func revive[T any](field **T, set uint8) {
	if set&1 != 0 && *field == nil {
		*field = new(T)
	}
}

func isPacked[T any]() bool {
	_, packed := any((*T)(nil)).(*packedEvent)
	return packed
}

// encoderFor returns what writes the frames of a T, and their content type.
func encoderFor[T any](w io.Writer) (encode func(any) error, contentType string) {
	if isPacked[T]() {
		return gob.NewEncoder(w).Encode, typeGob
	}
	return json.NewEncoder(w).Encode, typeLines
}

func decoderFor[T any](r io.Reader) (decode func(any) error) {
	if isPacked[T]() {
		return gob.NewDecoder(r).Decode
	}
	return json.NewDecoder(r).Decode
}
