// Package sim is Spoor's deterministic simulation. It has only tests.
//
// The real engine, broker, log, index, recovery and retention run on a simulated
// clock and disk, under random clients, operators, crashes and disk faults. A checker that
// shares no code with them checks seven invariants:
//
//  1. A confirmed or committed persistent message in a durable queue stays until
//     it is acked, or a record says why it left. It is never altered.
//  2. The recovered state is the fold of a prefix of the log that includes all
//     that any client saw.
//  3. An entry that a client has received never comes from that queue again with
//     redelivered=false, streams apart. Order is kept within a priority, except
//     for messages that wait to retry.
//  4. A crash never splits a transaction, a fan-out, a dead-lettering, a replay's move
//     of a message or an operator's action. A paused queue delivers nothing.
//  5. An ack is never undone once a later reply has come on its channel or, in a
//     transaction, once commit-ok has.
//  6. Damage is reported, and never served. Only reported damage excuses a violation
//     of the other five. A flipped payload parks the messages of its chunk and no
//     others, and a repair returns them.
//  7. However clocks are set, a record is dated by the right one, and no deadline and no
//     removal of history comes early. Only a clock that is ahead at a start counts as downtime.
//
// A seed is a run. To see all of one, with its records:
//
//	go test ./test/sim -run TestSimulation -seed 7 -steps -v
//
// and to run many:
//
//	make soak-sim CRASHES=100000
//
// TestClusterSimulation does the same to three or five nodes, with the real
// replica and a network that loses, delays, repeats and reorders. There a block
// that any node has shown as committed must also be the same on all, forever.
//
// Sockets and frames are left out: clients pass commands to the engine. Pebble
// writes its files itself, so a crash leaves the index at its last flush, at an
// earlier one, half deleted or missing, and none of its writes fails.
package sim
