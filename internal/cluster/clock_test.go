package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

// withClocks returns node "0" of a cluster whose clocks are wrong by so much. A node that is not in the map does not answer.
func withClocks(voters int, skews map[string]time.Duration) (*Cluster, *record.Members) {
	e := engine.New(engine.Config{Skew: func() time.Duration { return skews["0"] }})
	c, members := newCluster(Config{Address: "0", Engine: e}), &record.Members{}
	c.clocks.fetch = func(_ context.Context, address string) (ClockReport, error) {
		if skew, up := skews[address]; up {
			return ClockReport{Time: time.Now().Add(skew).Round(0), legacy: true}, nil
		}
		return ClockReport{}, errors.New("it is down")
	}
	for i := range voters {
		members.Nodes = append(members.Nodes, record.Member{Address: fmt.Sprint(i), ID: uint64(i + 1), Voter: true})
	}
	c.clocks.setLastEvent(time.Now().Round(0))
	c.clocks.compare(context.Background(), members)
	return c, members
}

func TestWhoseClockIsFarOff(t *testing.T) {
	const h = time.Hour
	for name, c := range map[string]struct {
		voters int
		skews  map[string]time.Duration
		want   time.Duration
	}{
		"all agree":                      {3, map[string]time.Duration{"0": time.Second, "1": 0, "2": -time.Second}, 0},
		"ahead of the majority":          {3, map[string]time.Duration{"0": h, "1": 0, "2": 0}, h},
		"behind the majority":            {3, map[string]time.Duration{"0": -h, "1": 0, "2": 0}, -h},
		"another is behind":              {3, map[string]time.Duration{"0": 0, "1": 0, "2": -h}, 0},
		"two of five are ahead":          {5, map[string]time.Duration{"0": h, "1": h, "2": 0, "3": 0, "4": 0}, h},
		"the later of two":               {3, map[string]time.Duration{"0": h, "1": 0}, h},
		"the earlier of two":             {3, map[string]time.Duration{"0": 0, "1": h}, 0},
		"the other is before the log":    {3, map[string]time.Duration{"0": 0, "1": -h}, 0},
		"all differ, and before the log": {3, map[string]time.Duration{"0": -h, "1": -2 * h, "2": -3 * h}, 0},
		"alone":                          {3, map[string]time.Duration{"0": h}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			node, _ := withClocks(c.voters, c.skews)
			require.Equal(t, c.want, node.clocks.ownError(), name)
		})
	}
}

func TestADeadNodesClockStillCountsAndAJumpShowsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		skews := map[string]time.Duration{"0": 0, "1": 0, "2": 0}
		c, members := withClocks(3, skews)
		delete(skews, "2")
		time.Sleep(time.Hour)
		c.clocks.compare(t.Context(), members)
		skews["0"] = -time.Minute
		require.Equal(t, -time.Minute, c.clocks.ownError())
		require.Equal(t, "its clock is 1m0s behind the cluster's", c.clocks.statuses()["0"].problem())
	})
}

func TestAnOlderVersionWithAWrongClockGetsVotesOnlyIfNoOtherWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := withClocks(3, map[string]time.Duration{"0": 0, "1": 0, "2": time.Hour})
		vote := &pb.Message{Type: pb.MsgPreVote.Enum()}
		require.False(t, c.withholdsVote("1", vote))
		require.False(t, c.withholdsVote("2", &pb.Message{Type: pb.MsgHeartbeat.Enum()}))
		for range 2 {
			for range vetoTimeouts {
				require.True(t, c.withholdsVote("2", vote))
				time.Sleep(c.timeout())
			}
			require.False(t, c.withholdsVote("2", vote))
			time.Sleep(time.Minute)
		}
	})
}

func TestAnOlderVersionsClockIsReadFromItsDateHeader(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", "Sat, 01 Jun 2030 12:00:00 GMT")
		http.NotFound(w, r)
	}))
	defer server.Close()
	report, err := (&Cluster{client: server.Client()}).fetchClock(t.Context(), strings.TrimPrefix(server.URL, "https://"))
	require.NoError(t, err)
	require.Equal(t, ClockReport{Time: time.Date(2030, 6, 1, 12, 0, 0, 5e8, time.UTC), legacy: true}, report)
}
