// Package bench sends load to any AMQP 0-9-1 broker or to Valkey, as `spoor bench` does, and checks every message.
// docs/performance.md has the workloads and the method.
//
// A [Workload] says what to send; add a standard one in workload.go. [Run] sends it, recording what was
// confirmed to each publisher and what each queue delivered. The [Verdict] is computed from those records
// alone, after the load has ended. All that differs between AMQP and Valkey is behind the interfaces in protocol.go.
// A [Variant] makes a workload use another feature, such as delays.
//
// [Run], [Workloads] and the types that they use are a promised API. The other exports, and the packages
// below this one, are not:
//
//	client    minimal clients of AMQP and Valkey
//	payload   message bodies and their checksums
//	process   brokers as child processes: start, kill, measure
//	compare   comparisons between brokers, runs at scale, and history queries
//	crash     power cuts, and their verdict
//	report    results as text tables
package bench
