package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/command"
)

// AMQP's session never sends these, but another front end may.
func TestCommandsWithoutAChannel(t *testing.T) {
	r := newRig(t)
	publish := command.Publish{Message: r.publishCommand("a", line{}).Message}
	for want, op := range map[string]command.Op{
		"NOT_ALLOWED - command.Publish needs a channel":       publish,
		"NOT_ALLOWED - *command.DeclareQueue needs a channel": &command.DeclareQueue{Queue: "q"},
		"bad packet": &command.Abort{Text: "bad packet"},
	} {
		c := r.client("a")
		r.seen = nil
		c.submit([]command.Command{{Op: op}})
		require.Equal(t, []string{"connection closed: " + want}, r.seen)
		require.Zero(t, r.broker.ConnectionCount())
	}
}
