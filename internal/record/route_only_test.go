package record

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDecodeRouteOnlyAgreesWithTheRecord(t *testing.T) {
	p := &Publish{
		Channel: 300, Exchange: "x", RoutingKey: "k", MessageID: "m", CorrelationID: "c", Expiration: "1", Size: 1 << 20, Priority: 200, BLAKE3: true,
		Route: Route{Targets: []Target{{Queue: 7, Deadline: 9}, {Queue: 5, Outcome: Refused}}}, Job: 3, CopyOf: 4,
	}
	var d Decoder
	r, err := d.DecodeRouteOnly(1, Encode(p))
	require.NoError(t, err)
	require.Equal(t, &Publish{Channel: p.Channel, Route: p.Route}, r)
	_, err = d.DecodeRouteOnly(1, Encode(p)[:20])
	require.ErrorIs(t, err, ErrMalformed)
}
