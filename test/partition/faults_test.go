//go:build partition && linux

package partition

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A fault is done to one side of a cluster.
type fault struct {
	name string
	side side
	harm func(*round)
}

// A side chooses the nodes to harm, from the leader followed by the others in a random order.
type side func(nodes []int, minority int) []int

func theLeader(nodes []int, minority int) []int { return nodes[:minority] }
func aFollower(nodes []int, minority int) []int { return nodes[1 : 1+minority] }
func aMajority(nodes []int, _ int) []int        { return nodes[len(nodes)/2:] }
func everyNode(nodes []int, _ int) []int        { return nodes }

// A short run causes the first few.
var faults = []fault{
	{"kill the leader", theLeader, (*round).kill},
	{"cut off the leader", theLeader, (*round).cutOff},
	{"pause the leader", theLeader, (*round).pause},
	{"wipe a follower", aFollower, (*round).wipe},
	{"kill every node", everyNode, (*round).kill},
	{"refuse calls to the leader", theLeader, (*round).refuseCallsTo},

	{"kill a follower", aFollower, (*round).kill},
	{"kill a majority", aMajority, (*round).kill},
	{"stop the leader", theLeader, (*round).stop},
	{"stop every node", everyNode, (*round).stop},
	{"wipe the leader", theLeader, (*round).wipe},
	{"pause a follower", aFollower, (*round).pause},
	{"pause a majority", aMajority, (*round).pause},
	{"cut off a follower", aFollower, (*round).cutOff},
	{"cut every link", everyNode, (*round).scatter},
	{"cut one of the leader's links", aFollower, (*round).cutFromLeader},
	{"lose packets from the leader", theLeader, (*round).mute},
	{"lose packets to the leader", theLeader, (*round).deafen},
	{"lose packets from a follower", aFollower, (*round).mute},
	{"lose packets to a follower", aFollower, (*round).deafen},
	{"refuse calls from the leader", theLeader, (*round).refuseCallsFrom},
	{"refuse calls from a follower", aFollower, (*round).refuseCallsFrom},
	{"refuse calls to a follower", aFollower, (*round).refuseCallsTo},
	{"kill the leader for long", theLeader, forLong((*round).kill)},
	{"cut off a follower for long", aFollower, forLong((*round).cutOff)},
	{"hand over", aFollower, (*round).handOver},
}

// A round is one fault, from a whole cluster to the same.
type round struct {
	*cluster
	leader        int
	victims, rest []int
	// These are what the fault leaves to be judged, and to be mended.
	outcasts, paused, cut []int
	longer                time.Duration
}

// forLong keeps the victims away until the others' history has moved past them.
func forLong(harm func(*round)) func(*round) {
	return func(r *round) { harm(r); r.longer = 2 * maxAge }
}

func (r *round) hasMajority() bool { return len(r.rest) > len(r.victims) }

func (r *round) signal(nodes []int, s syscall.Signal) {
	for _, i := range nodes {
		r.Nodes[i].Signal(s)
	}
}

// end signals all the victims before it waits for any.
func (r *round) end(s syscall.Signal, status int) {
	r.signal(r.victims, s)
	for _, i := range r.victims {
		require.Equal(r.t, status, r.Nodes[i].Wait().Status, "the exit status of %s", hostIP(i))
	}
}

func (r *round) kill() { r.end(syscall.SIGKILL, -1) }
func (r *round) stop() { r.end(syscall.SIGTERM, 0) }

func (r *round) wipe() {
	r.kill()
	for _, i := range r.victims {
		r.Nodes[i].Wipe()
	}
}

func (r *round) pause() {
	r.paused = r.victims
	r.signal(r.paused, syscall.SIGSTOP)
	for _, i := range r.paused {
		harness.Await(r.t, "a node to pause", func() bool { return isPaused(r.Nodes[i].PID()) })
	}
}

func (r *round) drop(which string, from, to []int) {
	r.cut = append(r.cut, from...)
	require.NoError(r.t, r.network.drop(which, from, to))
}

func (r *round) mute()   { r.drop(allPackets, r.victims, r.rest); r.outcasts = r.victims }
func (r *round) deafen() { r.drop(allPackets, r.rest, r.victims); r.outcasts = r.victims }
func (r *round) cutOff() { r.mute(); r.deafen() }

// These two leave no outcasts: a node that cannot be called may still relay its clients.
func (r *round) refuseCallsTo()   { r.drop(ownCalls, r.rest, r.victims) }
func (r *round) refuseCallsFrom() { r.drop(ownCalls, r.victims, r.rest) }

func (r *round) cutFromLeader() {
	r.drop(allPackets, r.victims, []int{r.leader})
	r.drop(allPackets, []int{r.leader}, r.victims)
}

func (r *round) scatter() {
	for at, i := range r.victims {
		r.drop(allPackets, []int{i}, slices.Delete(slices.Clone(r.victims), at, at+1))
	}
}

func (r *round) handOver() {
	heir := r.Nodes[r.victims[0]]
	r.retry("a handover", func() error { return failure(heir.Run("cluster", "handover", heir.Address)) })
}

func (r *round) mend() {
	r.signal(r.paused, syscall.SIGCONT)
	for _, i := range r.cut {
		require.NoError(r.t, r.network.mend(i))
	}
	r.revive()
}

func failure(r harness.Result) error {
	if r.Status != 0 {
		return errors.New(r.Stderr)
	}
	return nil
}

// isPaused reports whether each of a process's threads has stopped, which takes a moment after the signal.
func isPaused(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	return !slices.ContainsFunc(threads, func(path string) bool {
		status, _ := os.ReadFile(path)
		return !bytes.Contains(status, []byte("T (stopped)"))
	})
}
