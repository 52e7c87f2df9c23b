package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

const pathCluster = "/api/cluster"

// A ClusterVerb is a kind of ClusterChange.
type ClusterVerb string

// These are the methods of a cluster.Spell.
const (
	AddNode    ClusterVerb = "add"
	RemoveNode ClusterVerb = "remove"
	HandOver   ClusterVerb = "handover"
)

// ClusterChange is something that an operator asks of a cluster's leader.
type ClusterChange struct {
	Verb           ClusterVerb
	Node, Operator string
}

var errAlone = errors.New("this broker is not a node of a cluster")

func (c *ClusterChange) parameters() parameters {
	return parameters{"verb": (*string)(&c.Verb), "node": &c.Node, "operator": &c.Operator}
}

// answerStatus gives a single broker's as one with no nodes.
func answerStatus(n host, spell *cluster.Spell) http.Handler {
	return answer(n, decodeNothing, func(ctx context.Context, _ Source, _ struct{}, out *stream[cluster.Status]) error {
		if spell == nil {
			return out.send(cluster.Status{Nodes: []cluster.NodeStatus{}})
		}
		return out.send(spell.Status(ctx))
	})
}

func routeCluster(mux *http.ServeMux, n host, spell *cluster.Spell) {
	mux.Handle("GET "+pathCluster, answerStatus(n, spell))
	decode := func(values url.Values) (c ClusterChange, err error) {
		err = c.parameters().decode(values)
		return c, err
	}
	mux.Handle("POST "+pathCluster, answer(n, decode, func(_ context.Context, _ Source, c ClusterChange, _ *stream[struct{}]) error {
		switch {
		case spell == nil:
			return errAlone
		case c.Verb == AddNode:
			return spell.Add(c.Node, c.Operator)
		case c.Verb == RemoveNode:
			return spell.Remove(c.Node, c.Operator)
		case c.Verb == HandOver:
			return spell.HandOver(c.Node)
		}
		return fmt.Errorf("this broker does not know the change %q; use the spoor that it runs", c.Verb)
	}))
}

// ClusterStatus asks the node that runs on a data directory, or the options' server.
func ClusterStatus(ctx context.Context, dataDir string, options Options) (status *cluster.Status, err error) {
	err = useNode(ctx, dataDir, options, func(c *client) (err error) {
		if status, err = get[cluster.Status](ctx, c, pathCluster, nil); err == nil && status.Node == "" {
			return errAlone
		}
		return err
	})
	return status, err
}

// ChangeCluster asks the leader, through the node that runs on a data directory.
func ChangeCluster(ctx context.Context, dataDir string, options Options, change ClusterChange) error {
	return useNode(ctx, dataDir, options, func(c *client) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+pathCluster, strings.NewReader(change.parameters().encode().Encode()))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		return exchange(c, request, func(struct{}) error { return nil })
	})
}

// useNode is Use for what a directory cannot answer.
func useNode(ctx context.Context, dataDir string, options Options, f func(*client) error) error {
	return Use(ctx, dataDir, options, func(source Source) error {
		if c, runs := source.(*client); runs {
			return f(c)
		}
		log, err := wal.OpenReader(datadir.At(dataDir).Log())
		if errors.Is(err, wal.ErrLocked) {
			return err
		}
		if err == nil {
			defer log.Close()
		}
		return fmt.Errorf("no node of a cluster runs on %s, or it has yet to join one, and then its log and /health/ready say why", dataDir)
	})
}
