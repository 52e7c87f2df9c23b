// Package wal keeps an append-only log of numbered records on disk. It knows
// nothing of what the records mean.
//
// A record has a number (from 1, without gaps), a time that never runs
// backwards, an end-of-command mark, a body and at most one payload. One group
// commit writes one block, which is one entry of a tidwall/wal segment file:
//
//	length | header | records | chunk table | payload chunks
//
// Each part has its own checksum, so records are read without their payloads
// and one payload without the rest of its block. A SHA-256 chain runs over the
// records alone: compressing, moving or erasing payloads leaves it intact.
// docs/format.md gives the bytes.
//
// An [Upkeep] merges closed segments into the archive, shortens the log and
// erases payloads. It never changes a file: it writes a successor, syncs it,
// gives readers a view that has it, and only then removes the old one. A read
// that finds its file gone begins again with the latest view. A [Pin] counts
// references to files, so that a copy keeps its view and only the unlink waits.
//
// Invariant: a block is written only once the block before it is synced. So
// only the last block can be torn by a crash, and a fault anywhere else is
// damage, which is reported as [ErrDamaged] and never served.
//
// This package is a part of the broker, and other modules cannot open a log with
// it: they use package replay. Only its errors are promised to them.
package wal
