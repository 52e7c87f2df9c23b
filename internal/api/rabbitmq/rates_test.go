package rabbitmq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spoormq/spoor/internal/broker"
)

func TestRatesAreTakenFromTheSecondLatestSample(t *testing.T) {
	var r rates
	for _, published := range []uint64{10, 20, 30} {
		r.add(sample{Sample: broker.Sample{All: broker.Traffic{Published: published, Acked: 50}}, at: time.Now()})
	}
	s := r.period()
	s.seconds = 8
	stats := s.messageStats(broker.Traffic{Published: 40, Acked: 4}, s.start.All)
	assert.Equal(t, object{"rate": 2.5}, stats["publish_details"])
	assert.Equal(t, object{"rate": 0.5}, stats["ack_details"])
}
