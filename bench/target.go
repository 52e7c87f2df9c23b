package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
)

// Target is a broker that is running.
type Target struct {
	// URL is amqp[s]://user:password@host:port/vhost. The login defaults to guest and
	// the virtual host to "/".
	URL string
	// PID is the broker's process on this machine, or 0 to leave its CPU unmeasured.
	PID int
	// Patience is how long the broker may go without making progress; 0 means 30 s.
	Patience time.Duration

	launched  *process.Broker // if it is a Spoor, a run reads its metrics
	otherPIDs []int           // the cluster's other nodes
}

// LaunchedTarget returns the target for a broker that this process started. The CPU time of a
// cluster's other nodes is added to the broker's, and its metrics are not read, since they would
// cover only part of the work.
func LaunchedTarget(p *process.Broker, otherNodes ...*process.Broker) Target {
	t := Target{URL: p.URL(), PID: p.PID(), launched: p}
	for _, node := range otherNodes {
		t.launched, t.otherPIDs = nil, append(t.otherPIDs, node.PID())
	}
	return t
}

// Validate reports a Target that cannot be used, without connecting to it.
func (t Target) Validate() error {
	if t.PID < 0 || t.Patience < 0 {
		return errors.New("the process id and the patience must not be negative")
	}
	_, err := client.ParseURL(t.URL)
	return err
}

func (t Target) patience() time.Duration { return cmp.Or(t.Patience, client.DefaultTimeout) }

func (t Target) dial(ctx context.Context) (*client.Conn, error) {
	return client.Dial(ctx, t.URL, t.patience())
}
