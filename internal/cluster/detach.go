package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// Detachment names the last block that a detached node has from its cluster.
type Detachment struct {
	Term     uint64 `json:"term"`
	Block    uint64 `json:"block"`
	Executed bool   `json:"executed"`
}

// Detach turns a stopped node's data directory into a single broker's, keeping its whole log. That log
// may lack confirmed messages, and may contain unconfirmed ones.
func Detach(ctx context.Context, config engine.Config, execute bool) (Detachment, error) {
	own, err := inspectLog(config.DataDir)
	if err == nil && own.vote == (wal.Vote{}) && own.last.Term == 0 {
		err = fmt.Errorf("%s is not the data directory of a node of a cluster", config.DataDir)
	}
	d := Detachment{Term: own.last.Term, Block: own.last.Index}
	if err != nil || !execute {
		return d, err
	}
	log, state, err := recovery.OpenReplica(ctx, datadir.Dir(config.DataDir), config.Recovery())
	if err != nil {
		return d, err
	}
	err = errors.Join(state.Close(), log.Detach(), log.Close())
	d.Executed = err == nil
	return d, err
}
