package replica

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnElectionGivesOneLeader(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, n2, n3 *testNode) {
		require.Nil(t, n1.Lead(errDeposed))
		n1.tick(2 * n1.timeoutTicks)
		for _, n := range []*testNode{n1, n2, n3} {
			require.Equal(t, n1.ID(), n.Status().Leader)
			require.Equal(t, n1.Status().Term, n.Status().Term)
			require.Equal(t, n == n1, n.Status().CanLead)
		}
		require.Nil(t, n2.Lead(errDeposed))
		require.Equal(t, n1.Status().Term, n1.lead().term.Number)
		require.Nil(t, n1.Lead(errDeposed), "a second Term while the first runs")

		n2.Campaign()
		c.run()
		require.Equal(t, n1.ID(), n3.Status().Leader, "a follower deposed a healthy leader")
	})
}

func TestAMinorityElectsNoLeader(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *testCluster, n1, _, _ *testNode) {
		n1.isolated = true
		n1.tick(4 * n1.timeoutTicks)
		require.Zero(t, n1.Status().Leader)
		require.Nil(t, n1.Lead(errDeposed))
	})
}

func TestANodeThatLacksACommittedBlockIsNotElected(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, n2, n3 *testNode) {
		leader := n1.elect()
		n3.isolated = true
		require.NoError(t, resultOf(t, leader.append("a")))

		n1.isolated, n3.isolated = true, false
		n2.Disconnected(n1.ID())
		n3.Disconnected(n1.ID())
		n3.Campaign()
		c.run()
		require.Zero(t, n3.Status().Leader)

		n2.tick(1)
		require.Equal(t, n2.ID(), n3.Status().Leader, "after Lost, the first voter campaigns at its next tick")
		require.Equal(t, []string{"a"}, n3.committed())
	})
}

func TestABlockIsInvisibleUntilAMajorityHasSyncedIt(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, n2, n3 *testNode) {
		leader := n1.elect()
		n2.slowDisk, n3.slowDisk = true, true
		commit := leader.append("a")
		require.Empty(t, commit)
		require.Equal(t, 1, n1.uncommittedBlocks())
		require.Empty(t, n1.committed())

		n2.slowDisk = false
		c.run()
		require.NoError(t, resultOf(t, commit))
		require.Equal(t, []string{"a"}, n1.committed())
		require.Equal(t, []string{"a"}, n2.committed())
		require.Empty(t, n3.committed(), "a node shows only what it has synced itself")
	})
}

func TestALeaderWaitsForItsOwnSync(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, _, _ *testNode) {
		leader := n1.elect()
		n1.slowDisk = true
		commit := leader.append("a")
		require.Empty(t, commit)
		require.Empty(t, n1.committed())

		n1.slowDisk = false
		c.run()
		require.NoError(t, resultOf(t, commit))
	})
}

func TestADeposedLeaderDropsUncommittedBlocksAndFailsTheirWaiters(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *testCluster, n1, n2, n3 *testNode) {
		old := n1.elect()
		require.NoError(t, resultOf(t, old.append("kept")))
		n1.isolated = true
		commit := old.append("dropped")
		require.Equal(t, 1, n1.uncommittedBlocks())

		n2.Disconnected(n1.ID())
		n3.Disconnected(n1.ID())
		next := n2.elect()
		require.NoError(t, resultOf(t, next.append("replacement")))
		require.Equal(t, old.last, next.last, "the new leader commits the record number that the old one waits for")
		require.Empty(t, commit)

		n1.isolated = false
		n2.tick(2)
		require.ErrorIs(t, resultOf(t, commit), errDeposed)
		require.ErrorIs(t, resultOf(t, old.ended), errDeposed)
		require.Equal(t, []string{"kept", "replacement"}, n1.committed())
		require.Zero(t, n1.uncommittedBlocks())
	})
}

func TestALeaderWithoutAMajorityStepsDown(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *testCluster, n1, _, _ *testNode) {
		leader := n1.elect()
		n1.isolated = true
		commit := leader.append("a")
		n1.tick(2 * n1.timeoutTicks)
		require.ErrorIs(t, resultOf(t, commit), errDeposed)
		require.Zero(t, n1.Status().Leader)
		require.Empty(t, n1.committed())
	})
}

func TestAFollowerCatchesUpAfterARestart(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *testCluster, n1, _, n3 *testNode) {
		leader := n1.elect()
		require.NoError(t, resultOf(t, leader.append("a")))
		n3.isolated = true
		require.NoError(t, resultOf(t, leader.append("b")))
		require.NoError(t, resultOf(t, leader.append("c")))
		require.Equal(t, []string{"a"}, n3.committed())

		n3.restart()
		require.Equal(t, leader.term.Number, n3.Status().Term)
		n3.isolated = false
		n1.tick(2)
		require.Equal(t, []string{"a", "b", "c"}, n3.committed())
		require.Equal(t, n1.log.Reader().End().Block, n1.Synced()[n3.ID()])
	})
}

func TestHandOver(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, n2, n3 *testNode) {
		leader := n1.elect()
		require.False(t, n1.HandOver(n3.ID()), "the Term is still running")
		require.False(t, n2.HandOver(n3.ID()), "a follower has nothing to hand over")
		require.NoError(t, resultOf(t, leader.append("a")))
		leader.stop()
		require.NoError(t, resultOf(t, leader.ended))

		require.True(t, n1.HandOver(n3.ID()))
		require.Nil(t, n1.Lead(errDeposed), "a handover is under way")
		c.run()
		require.Equal(t, n3.ID(), n1.Status().Leader)

		// Without a named successor, the voter with most of the log takes over.
		leader, n1.isolated = n3.lead(), true
		require.NoError(t, resultOf(t, leader.append("b")))
		leader.stop()
		require.NoError(t, resultOf(t, leader.ended))
		require.True(t, n3.HandOver(0))
		c.run()
		require.NoError(t, resultOf(t, n2.lead().append("c")))
		require.Equal(t, []string{"a", "b", "c"}, n3.committed())
	})
}

func TestALeaderLeadsAgainAfterAFailedHandOver(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *testCluster, n1, n2, n3 *testNode) {
		leader := n1.elect()
		leader.stop()
		require.NoError(t, resultOf(t, leader.ended))
		n3.isolated = true
		require.True(t, n1.HandOver(n3.ID()))
		n1.tick(n1.timeoutTicks)
		require.NoError(t, resultOf(t, n1.lead().append("a")))
		require.Equal(t, []string{"a"}, n2.committed())
	})
}

func TestAChangeOfMembersChangesTheMajority(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, n2, n3 *testNode) {
		leader, n4 := n1.elect(), c.nodes[3]
		learner, voter := member(4, false), member(4, true)
		require.NoError(t, resultOf(t, leader.changeMembers(learner, append(threeVoters(), learner)...)))
		n1.tick(2)
		require.Equal(t, learner, n4.Status().Members.WithID(4))

		n2.slowDisk, n3.slowDisk = true, true
		commit := leader.append("a")
		require.Equal(t, 1, n4.uncommittedBlocks())
		require.Empty(t, commit, "a learner counted towards the majority")
		n2.slowDisk = false
		c.run()
		require.NoError(t, resultOf(t, commit))

		require.NoError(t, resultOf(t, leader.changeMembers(voter, append(threeVoters(), voter)...)))
		n4.slowDisk = true
		commit = leader.append("b")
		require.Empty(t, commit, "two of four voters counted as a majority")
		n4.slowDisk = false
		c.run()
		require.NoError(t, resultOf(t, commit))

		require.NoError(t, resultOf(t, leader.changeMembers(member(3, true), member(1, true), member(2, true), voter)))
		n2.slowDisk = true
		require.NoError(t, resultOf(t, leader.append("c")))
		require.Equal(t, []string{"a", "b", "c"}, n4.committed())
		require.NotContains(t, n1.Synced(), n3.ID())
	})
}

func TestABarrierPassesOnceTheNodeShowsAllThatWasCommitted(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, _, n3 *testNode) {
		leader := n1.elect()
		n3.slowDisk = true
		require.NoError(t, resultOf(t, leader.append("a")))
		passed := n3.Barrier()
		c.run()
		require.False(t, isClosed(passed))

		n3.slowDisk = false
		c.run()
		require.True(t, isClosed(passed))
		require.Equal(t, []string{"a"}, n3.committed())
	})
}

func TestABarrierNeedsAMajority(t *testing.T) {
	withCluster(t, func(t *testing.T, c *testCluster, n1, _, _ *testNode) {
		n1.elect()
		n1.isolated = true
		passed := n1.Barrier()
		c.run()
		require.False(t, isClosed(passed))
		require.Equal(t, passed, n1.Barrier())

		n1.isolated = false
		n1.tick(1)
		require.True(t, isClosed(passed))
	})
}
