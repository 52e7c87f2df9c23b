// Package index folds log records into the state of the broker's queues.
//
// Invariant: the state at record n depends on records 1 to n and on nothing
// else. Pebble may trail the log but is never ahead of it, so losing the index
// costs only time.
//
// The state has two parts. The active definitions (users, exchanges, queues,
// bindings, connections, channels, consumers) are the records that began them,
// and are all in memory. Everything that grows with traffic is in ordered sets
// of rows, paged to Pebble, so that memory has only the pages in use.
//
// A record enters at [State.Apply] in fold.go, and changes a definition
// (definition.go) or the entries of a queue, a channel, an exchange or a replay
// (queue.go, unacked.go, exchange.go, job.go). An entry is a row (entry.go) in a
// set (set.go) of pages (page.go), which checkpoint.go writes to Pebble.
//
// A new record type that moves messages needs a case in fold.go, and a lenient
// one in gap.go. A new record.Definition or record.Ending needs neither.
//
// A State belongs to one goroutine at a time. Reading entries may read a page
// from disk, so do that inside [Guard].
//
// Except for its errors and Guard, this package is not a promised API.
package index
