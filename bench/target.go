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

	// The remaining fields are for bench/compare, and are not promised.

	// Launched is set for a broker that we started. If it is a Spoor, a run reads its metrics.
	Launched *process.Broker
	// OtherPIDs are the cluster's other nodes, whose CPU time is added to that of PID.
	OtherPIDs []int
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
