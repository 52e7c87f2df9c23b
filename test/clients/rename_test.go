//go:build clients

package clients

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"testing"

	"github.com/spoormq/spoor/amqp/wire"
)

// renamedRabbitMQ returns the URL of a relay to the broker that changes one thing: the product in
// connection.start reads RabbitMQ.
func renamedRabbitMQ(t *testing.T, amqpURL string) string {
	u, err := url.Parse(amqpURL)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	broker := u.Host
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			relays.Go(func() {
				if err := relay(client, broker); err != nil {
					t.Errorf("relay: %v", err)
				}
			})
		}
	})
	u.Host = listener.Addr().String()
	return u.String()
}

func relay(client net.Conn, address string) error {
	var upstream sync.WaitGroup
	defer upstream.Wait()
	defer client.Close()
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	// Either side may hang up in mid-copy; the client's tests judge that.
	upstream.Go(func() {
		_, _ = io.Copy(broker, client)
		broker.Close()
	})

	// The broker says no more until it is answered, so the reader takes just this frame.
	frame, err := wire.NewReader(broker).Next()
	if err != nil {
		return err
	}
	method, err := wire.ParseMethod(frame.Payload)
	if err != nil {
		return err
	}
	start, ok := method.(*wire.ConnectionStart)
	if !ok {
		return fmt.Errorf("the broker began with %s", wire.MethodName(method))
	}
	start.Properties = start.Properties.With("product", "RabbitMQ")
	if _, err := client.Write(wire.AppendMethod(nil, 0, start)); err != nil {
		return err
	}
	_, _ = io.Copy(client, broker)
	return nil
}
