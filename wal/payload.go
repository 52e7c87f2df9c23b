package wal

import (
	"fmt"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	// nearRecords is how far after a chunk's last payload a read may be to count as the next one in order.
	nearRecords = 32
	// A chunk has been read lately if fewer than recentReads others have been read since. Over a longer time, random reads would often
	// meet by chance.
	recentReads = 1024
)

// cachedChunk is what the cache keeps of a chunk: all its payloads, or the only one that has been asked for.
type cachedChunk struct {
	format.Payloads
	chunkKey
	// read is the Reader's count of chunk reads at this one.
	read uint64
}

// chunkKey names a chunk by the record of its last payload, since an empty chunk shares its offset with the next.
type chunkKey struct {
	segment *logdir.Segment
	last    uint64
}

// Payload returns a record's payload, which is immutable and stays valid. It may share a 64 KiB buffer with other payloads, so
// copy it to keep it for long. It tries [Group.Recent] first, so it also finds unsynced payloads. A payload that is gone gives
// [ErrNotKept] or [ErrErased].
func (r *Reader) Payload(number uint64) ([]byte, error) {
	if recent := r.recent.Load(); recent != nil {
		if payload, ok := recent.get(number); ok {
			return payload, nil
		}
	}
	if c := r.lastChunk.Load(); c != nil && !c.segment.Retired.Load() {
		if payload, ok := c.Find(number); ok {
			return payload, nil
		}
	}
	return logdir.WithVersion(r.Files, func(v *logdir.Version) ([]byte, error) {
		if payload, ok, err := r.indexedPayload(v, number); ok || err != nil {
			return payload, err
		}
		return r.decodedPayload(v, number)
	})
}

// indexedPayload finds a payload through its block's payload index. It reports false for one that is absent or damaged.
//
// One queue's messages may lie far apart, and caching all their neighbours would cost more than decompressing them does. So a chunk
// is cached whole only if it or the chunk before has been read lately.
func (r *Reader) indexedPayload(v *logdir.Version, number uint64) (_ []byte, ok bool, _ error) {
	seg, index, err := r.payloadIndexFor(v, number)
	if err != nil {
		return nil, false, err
	}
	i, ok := index.Search(number)
	if !ok {
		return nil, false, nil
	}
	key := chunkKey{seg, index.LastRecord(i)}
	// A hit does not renew an entry. Most are for a due message's delivery, after the read that routed it, and are its last use.
	if c, ok := r.chunks.peek(key); ok {
		if payload, ok := c.Find(number); ok {
			r.lastChunk.Store(c)
			return payload, true, nil
		}
	}
	k, ok := index.Chunk(i)
	if !ok {
		return nil, false, nil
	}
	only := number
	if k.Len() == 1 || r.followsLastChunk(number) || r.readLately(key) || i > 0 && r.readLately(chunkKey{seg, index.LastRecord(i - 1)}) {
		only = 0
	}
	payloads, ok, err := r.ReadPayloads(seg, &k, only)
	if !ok {
		return nil, false, err
	}
	c := &cachedChunk{payloads, key, r.chunkReads.Add(1)}
	r.chunks.put(key, c, c.Weight())
	r.lastChunk.Store(c)
	payload, ok := c.Find(number)
	return payload, ok, nil
}

func (r *Reader) readLately(key chunkKey) bool {
	c, ok := r.chunks.peek(key)
	return ok && r.chunkReads.Load()-c.read < recentReads
}

// followsLastChunk recognises reading in order where it passes from one block to the next.
func (r *Reader) followsLastChunk(number uint64) bool {
	var last uint64
	if c := r.lastChunk.Load(); c != nil {
		last = c.last
	}
	return number-last <= nearRecords
}

// payloadIndexFor returns the file and the payload index of the block that would contain a record.
func (r *Reader) payloadIndexFor(v *logdir.Version, number uint64) (*logdir.Segment, *format.PayloadIndex, error) {
	within, p, err := r.locate(v, number)
	if err != nil {
		return nil, nil, err
	}
	key := cacheKey{within.Segments[p.SegmentIndex], p.Offset}
	index, ok := r.payloadIndexes.get(key)
	if !ok {
		if index, err = r.ReadPayloadIndex(key.segment, p); err != nil {
			return nil, nil, err
		}
		r.payloadIndexes.put(key, index, index.Weight())
	}
	return key.segment, index, nil
}

// decodedPayload reads a payload by way of its block's records, which also tell why one cannot be read.
func (r *Reader) decodedPayload(v *logdir.Version, number uint64) ([]byte, error) {
	c, i, err := r.contentsFor(v, number)
	if err != nil {
		return nil, err
	}
	s := &c.Slots[i]
	if !s.HasPayload {
		return nil, fmt.Errorf("record %d: %w", number, ErrNoPayload)
	}
	switch c.Chunks[s.Chunk].Codec {
	case format.CodecDropped:
		return nil, fmt.Errorf("the payload of record %d is %w", number, ErrNotKept)
	case format.CodecErased:
		return nil, fmt.Errorf("the payload of record %d has been %w", number, ErrErased)
	}
	plain, err := r.ReadChunk(c, s.Chunk)
	if err != nil {
		return nil, err
	}
	return s.Payload(plain), nil
}
