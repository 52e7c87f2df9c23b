//go:build clients

package clients

import (
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// everyFieldType has each type at the top, in a table, and in an array within that.
func everyFieldType() amqp.Table {
	values := []any{
		true, int8(-128), uint8(255), int16(-32768), uint16(65535), int32(math.MinInt32), uint32(math.MaxUint32),
		int64(1) << 40, int64(-1) << 40, float32(1.5), 2.25, amqp.Decimal{Scale: 2, Value: 314},
		"größe", []byte("bytes"), time.Unix(1_700_000_000, 0), nil, []any{}, amqp.Table{},
	}
	top, inner := amqp.Table{}, amqp.Table{"array": values}
	for i, v := range values {
		name := fmt.Sprintf("%d %T", i, v)
		top[name], inner[name] = v, v
	}
	top["table"] = inner
	return top
}

// TestFieldTypesBetweenClients sends every field type from each client to each other.
//
// Each client runs a forwarder, given its queue and how many messages to expect. That decodes a
// message's headers, and publishes them again to the queue that the first word of the body names,
// with the rest of the body. So a message passes through two clients' own decoders and encoders.
func TestFieldTypesBetweenClients(t *testing.T) {
	t.Parallel()
	classpath := filepath.Join(t.TempDir(), "classpath")
	broker := brokerURL(t, (*harness.Broker).URL)
	runAt(t, broker, "spring", "mvn", "--batch-mode", "--quiet", "dependency:build-classpath", "-Dmdep.outputFile="+classpath)
	jars, err := os.ReadFile(classpath)
	require.NoError(t, err)
	program := func(dir, program string, args ...string) func(string, int) {
		return func(queue string, count int) {
			runAt(t, broker, dir, program, append(args, queue, strconv.Itoa(count))...)
		}
	}
	forwarders := map[string]func(queue string, count int){
		"amqp091-go": func(queue string, count int) { assert.NoError(t, forward(broker, queue, count)) },
		"pika":       program("python", ".venv/bin/python", "forward.py", "pika"),
		"kombu":      program("python", ".venv/bin/python", "forward.py", "kombu"),
		"aio-pika":   program("python", ".venv/bin/python", "forward.py", "aio-pika"),
		"amqplib":    program("node", "node", "forward.js"),
		"java":       program("spring", "java", "-cp", string(jars), "src/test/java/spoor/Forward.java"),
	}

	conn, err := amqp.Dial(broker)
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	prefix := rand.Text() + "-"
	declare := func(name string) {
		_, err := ch.QueueDeclare(prefix+name, true, false, false, false, amqp.Table{"x-expires": 600_000})
		require.NoError(t, err)
	}
	declare("results")
	results, err := ch.Consume(prefix+"results", "", true, false, false, false, nil)
	require.NoError(t, err)
	for name := range forwarders {
		declare(name)
	}
	for from := range forwarders {
		for to := range forwarders {
			body := fmt.Appendf(nil, "%s %s from %s to %s", prefix+to, prefix+"results", from, to)
			require.NoError(t, ch.Publish("", prefix+from, false, false, amqp.Publishing{Headers: everyFieldType(), Body: body}))
		}
	}
	var running sync.WaitGroup
	for name, forwarder := range forwarders {
		running.Go(func() { forwarder(prefix+name, 2*len(forwarders)) })
	}
	running.Wait()
	for range len(forwarders) * len(forwarders) {
		d := harness.Receive(t, "a forwarded message", results)
		assert.Equal(t, meaning(everyFieldType()), meaning(d.Headers), "%s", d.Body)
	}
}

// forwardTime is how long a forwarder waits, as those in other languages do.
const forwardTime = time.Minute

func forward(broker, queue string, count int) error {
	conn, err := amqp.Dial(broker)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer time.AfterFunc(forwardTime, func() { conn.Close() }).Stop()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	for left := count; left > 0; left-- {
		d, ok := <-deliveries
		if !ok {
			return fmt.Errorf("the connection ended with %d messages to come", left)
		}
		next, rest, _ := strings.Cut(string(d.Body), " ")
		if err := ch.Publish("", next, false, false, amqp.Publishing{Headers: d.Headers, Body: []byte(rest)}); err != nil {
			return err
		}
	}
	return ch.Close()
}

// meaning leaves out what languages do not keep: a number's width, and whether text is bytes.
func meaning(v any) any {
	switch v := v.(type) {
	case amqp.Table:
		fields := map[string]any{}
		for name, value := range v {
			fields[name] = meaning(value)
		}
		return fields
	case []any:
		items := []any{}
		for _, item := range v {
			items = append(items, meaning(item))
		}
		return items
	case []byte:
		return string(v)
	case float32:
		return float64(v)
	case time.Time:
		return v.UTC()
	}
	switch n := reflect.ValueOf(v); {
	case n.CanInt():
		return n.Int()
	case n.CanUint():
		return int64(n.Uint())
	}
	return v
}
