// Package recovery turns a data directory into the state at its last record, and verifies data directories.
//
// It decides nothing and appends nothing: the state it returns is the one at
// the crash, and the broker logs the consequences. A record travels from disk
// to that state through these functions:
//
//	open.go        Open              locks the log and checks its tail
//	resume.go      loadState         picks the state to start from:
//	checkpoint.go  indexDir.load       the index's checkpoint,
//	snapshot.go    restoreSnapshot     or else a snapshot, or else an empty state
//	fold.go        fold              reads each later record, and passes it to index.State.Fold
//
// What [Open] may find, and what it does:
//
//	no directory, or a log without records          start fresh
//	an unfinished restore, and no log               refuse
//	a log that ends at its clean-stop mark          resume
//	a log without the mark                          resume, and report a crash
//	a fault in the last block only                  truncate it, keep it in torn/, report it
//	the same, and no room for a copy                truncate it, report it
//	a fault before a later block or segment         refuse
//	the same, but in a payload chunk only           resume, and leave it to the broker
//	a log that ends before the mark                 refuse
//	a log that ends before its checkpoint           refuse
//	a log in a newer format                         refuse
//	another user's log, opened by root              refuse
//	a cluster's log                                 refuse
//	a log that another process has open             refuse
//	an index that another process has open          refuse
//	a file that the system refuses to open          refuse
//	a checkpoint behind the log                     fold the records after it
//	no index, or a damaged one                      rebuild it
//	another log's index                             rebuild it
//	a checkpoint with another chain hash            rebuild it
//	a checkpoint older than the retained history    rebuild it
//	a checkpoint that later records don't fit       rebuild it
//	a rebuild, and a damaged snapshot               use an earlier one, or the first record
//	the same, with neither left after retention     refuse
//	a full disk                                     use half of the reserve
//	a record that does not fit a rebuilt state      refuse
//
// A refusal changes no byte of the log. [Inspect] and [Verify] follow the same
// table and change nothing at all.
//
// This package is not a promised API: other programs use package replay.
package recovery
