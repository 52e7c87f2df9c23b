package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// A ClusterVerb is a kind of ClusterChange.
type ClusterVerb string

// The changes that a cluster's leader accepts.
const (
	AddNode    ClusterVerb = "add"
	RemoveNode ClusterVerb = "remove"
	HandOver   ClusterVerb = "handover"
)

// ClusterChange is an operator's request to a cluster's leader.
type ClusterChange struct {
	Verb           ClusterVerb
	Node, Operator string
}

var errNotClustered = errors.New("this broker is not a node of a cluster")

func clusterChangeParameters(c *ClusterChange) parameters {
	return parameters{"verb": (*string)(&c.Verb), "node": &c.Node, "operator": &c.Operator}
}

// serveClusterStatus reports a single broker as a cluster with no nodes.
func serveClusterStatus(r *request, _ struct{}, out *stream[cluster.Status]) error {
	if r.services.Cluster == nil {
		return out.send(cluster.Status{Nodes: []cluster.NodeStatus{}})
	}
	return out.send(r.services.Cluster.Status(r.Context()))
}

func serveClusterChange(r *request, c ClusterChange, _ *stream[struct{}]) error {
	switch node := r.services.Cluster; {
	case node == nil:
		return errNotClustered
	case c.Verb == AddNode:
		return node.Add(c.Node, c.Operator)
	case c.Verb == RemoveNode:
		return node.Remove(c.Node, c.Operator)
	case c.Verb == HandOver:
		return node.HandOver(c.Node)
	}
	return fmt.Errorf("this broker does not know the change %q; %s", c.Verb, useSameVersion)
}

// ClusterStatus returns the status as seen by the node that runs on a data directory, or by options.Server.
func ClusterStatus(ctx context.Context, dataDir string, options Options) (status *cluster.Status, err error) {
	err = dispatch(ctx, dataDir, options, func(c *client) (err error) {
		if status, err = get[cluster.Status](ctx, c, pathCluster, nil); err == nil && status.Node == "" {
			return errNotClustered
		}
		return err
	}, stoppedDir.noNodeError)
	return status, err
}

// ChangeCluster sends a change to the leader, through the node that runs on a data directory.
func ChangeCluster(ctx context.Context, dataDir string, options Options, change ClusterChange) error {
	return dispatch(ctx, dataDir, options, func(c *client) error {
		return post(ctx, c, pathCluster, clusterChangeParameters(&change).encode(), discard)
	}, stoppedDir.noNodeError)
}

// TransferLeadership hands over to the node named, or with "" to any other, and returns the new leader once it is known.
func TransferLeadership(ctx context.Context, dataDir string, options Options, to string) (leader string, _ error) {
	before, err := ClusterStatus(ctx, dataDir, options)
	if err == nil {
		err = ChangeCluster(ctx, dataDir, options, ClusterChange{Verb: HandOver, Node: to})
	}
	for deadline := time.Now().Add(options.LockTimeout); err == nil; time.Sleep(retryInterval) {
		// The status may fail meanwhile, since the local node may be changing its role.
		now, _ := ClusterStatus(ctx, dataDir, options)
		if now != nil && now.Leader != "" && (now.Leader == to || to == "" && now.Leader != before.Leader) {
			return now.Leader, nil
		}
		if err = ctx.Err(); time.Now().After(deadline) {
			err = errors.New("leadership was not transferred in time; see spoor cluster status")
		}
	}
	return "", err
}

// noNodeError is the result of a request that needs a running node. It is wal.ErrLocked while a node may be starting.
func (s stoppedDir) noNodeError() error {
	log, err := wal.OpenReader(datadir.Dir(s.dataDir).Log())
	if errors.Is(err, wal.ErrLocked) {
		return err
	}
	if err == nil {
		defer log.Close()
	}
	return fmt.Errorf("no node of a cluster runs on %s, or it has not joined one yet; in that case its log and /health/ready say why", s.dataDir)
}
