package wal

// Batch gathers records that go into one block, so that a crash keeps all of
// them or none. The zero value is an empty batch. It is not safe for concurrent
// use.
type Batch struct {
	entries []batchEntry
	bodies  []byte
}

type batchEntry struct {
	number      uint64
	time        int64
	bodyEnd     int
	payload     []byte
	endsCommand bool
}

// Add adds a record. It copies body but retains payload, which must never change again. A nil payload means that there is none; an
// empty one counts.
func (b *Batch) Add(number uint64, micros int64, body, payload []byte) {
	b.bodies = append(b.bodies, body...)
	b.entries = append(b.entries, batchEntry{number: number, time: micros, bodyEnd: len(b.bodies), payload: payload})
}

// EndCommand marks the last record added, if any, as the last of its command.
func (b *Batch) EndCommand() {
	if n := len(b.entries); n > 0 {
		b.entries[n-1].endsCommand = true
	}
}

// Payload returns the payload of a record in the batch.
func (b *Batch) Payload(number uint64) ([]byte, bool) {
	if len(b.entries) == 0 {
		return nil, false
	}
	i := number - b.entries[0].number
	if i >= uint64(len(b.entries)) {
		return nil, false
	}
	return b.entries[i].payload, b.entries[i].payload != nil
}

// Len returns the number of records in the batch.
func (b *Batch) Len() int { return len(b.entries) }

// Reset empties the batch and keeps its buffers.
func (b *Batch) Reset() {
	clear(b.entries)
	b.entries = b.entries[:0]
	b.bodies = b.bodies[:0]
}
