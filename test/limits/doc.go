// Package limits tests the limits that protect clients from each other, on the real binary, given 512 MiB.
// Every test requires a clear refusal or a bounded cost, a bystander that is served all along, and a peak
// of resident memory under the cap. Tests assert results and memory, never times. It needs Linux.
//
//	make test-limits-quick   every case at a tenth of its size
//	make test-limits         that, every case at its full size, and the tests that have one size
//	make bench-bystander     each case's peak memory, longest step and bystander's slowest round trip
//
// CASE=regexp selects cases in each of them, and LIMITS_FLAGS='-binary /path/to/spoor' runs another build.
//
// # The cap
//
// Each broker gets --memory-limit 512MiB. From its start the kernel's RLIMIT_DATA refuses it more
// than that and the 64 MiB that Go maps without using, which ends it with "out of memory". The peak of
// resident memory must also stay under 512 MiB, in every run of every node.
//
// # Adding a case
//
// A case is written once, in a file for its subject, as a function of a rig and a scale:
//
//	var _ = define("PurgeOfABacklog", func(r *rig, s scale) {
//		r.Start()
//		c := r.client(&wire.QueueDeclare{Queue: "q", Durable: true})
//		require.NoError(r.t, c.publish("", "q", s.of(4_000_000)))
//		require.NoError(r.t, c.do(on(1, &wire.QueuePurge{Queue: "q"})))
//		r.Crash()
//		r.awaitReady("q", 0)
//	})
//
// That makes TestCases/tenth/PurgeOfABacklog, TestCases/full/PurgeOfABacklog and
// BenchmarkBystander/PurgeOfABacklog. A tenth should take a few seconds.
//
// The rig is a harness.Broker that has not been started, so a case can prepare r.Dir or append to r.Wrapper.
// Start, Kill, Stop, Crash and Restart run a single broker. StartCluster, Failover and StartNode run three
// nodes, which are in r.cluster, and the rig then stands for the leader. Use these and not the harness's own:
// they apply the cap, and keep a bystander connected for as long as the broker serves. Only a follower
// may be ended directly. A case that is meant to block all publishers does so between stopBystander and
// startBystander.
//
// client_test.go has a client that speaks frames, and is quick enough for millions of messages.
package limits
