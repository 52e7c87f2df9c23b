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
// Invariant: a block is written only once the block before it is synced. So
// only the last block can be torn by a crash, and a fault anywhere else is
// damage, which is reported as [ErrDamaged] and never served.
//
// This package commits and reads the log. A [Batch] goes to the group commit (group.go), whose sealed blocks a [Writer]
// or, in a cluster, a [Replica] hands to the [Store] and its appender (buffered.go, direct.go). A [Reader] looks up records (reader.go, search.go),
// scans them (scan.go) and verifies them (verify.go). tail.go finds the log's end after a crash.
//
// Each package below it imports only those after it in this list:
//
//	salvage  repairs a damaged log from a copy, or rebuilds it from what is readable
//	archive  merges, truncates and erases closed files
//	logdir   tracks which files make up the log, and reads their blocks
//	format   encodes and decodes the bytes
//
// Only this package's errors are a promised API. Other programs read a log with package replay.
package wal
