package wire

import (
	"bytes"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

const clientFrameMax = 4096

// server plays the broker's side, frame by frame, to a real client.
type server struct {
	t       *testing.T
	socket  net.Conn
	frames  *Reader
	client  *amqp.Connection
	channel *amqp.Channel
}

func connectClient(t *testing.T) *server {
	socket, clientSocket := net.Pipe()
	t.Cleanup(func() { socket.Close() })
	s := &server{t: t, socket: socket, frames: NewReader(socket)}
	s.must(socket.SetDeadline(time.Now().Add(time.Minute)))
	s.frames.SetFrameMax(clientFrameMax - FrameOverhead)

	wait := s.start(func() (err error) {
		s.client, err = amqp.Open(clientSocket, amqp.Config{
			SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "u", Password: "p"}}, Vhost: "v", Locale: "en_US",
			Properties: amqp.Table{"product": "test"},
		})
		return err
	})
	header := make([]byte, len(ProtocolHeader))
	_, err := io.ReadFull(socket, header)
	s.must(err)
	s.equal(string(header), ProtocolHeader)
	s.send(&ConnectionStart{0, 9, field.Table{{Name: "product", Value: "Spoor"}}, "AMQPLAIN PLAIN", "en_US"})
	ok := s.receive().(*ConnectionStartOk)
	product, _ := ok.Properties.Get("product")
	s.equal([]any{product, ok.Mechanism, ok.Response, ok.Locale}, []any{"test", "PLAIN", "\x00u\x00p", "en_US"})
	s.send(&ConnectionTune{100, clientFrameMax, 600})
	s.equal(s.receive(), &ConnectionTuneOk{100, clientFrameMax, 600})
	s.equal(s.receive(), &ConnectionOpen{"v"})
	s.send(&ConnectionOpenOk{})
	wait()
	s.equal([]any{s.client.Major, s.client.Minor, s.client.Properties["product"]}, []any{0, 9, "Spoor"})

	s.call(func() (err error) { s.channel, err = s.client.Channel(); return err }, &ChannelOpen{}, &ChannelOpenOk{})
	return s
}

func (s *server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) equal(got, want any) {
	s.t.Helper()
	if !reflect.DeepEqual(got, want) {
		s.t.Fatalf("got  %#v\nwant %#v", got, want)
	}
}

func (s *server) start(client func() error) (wait func()) {
	done := make(chan error, 1)
	go func() {
		err := client()
		if err != nil {
			s.socket.Close() // it will send nothing more, so end the wait for it
		}
		done <- err
	}()
	return func() { s.t.Helper(); s.must(<-done) }
}

func (s *server) write(b []byte) {
	_, err := s.socket.Write(b)
	s.must(err)
}

func (s *server) send(m Method) {
	channel := uint16(1)
	if strings.HasPrefix(MethodName(m), "connection.") {
		channel = 0
	}
	s.write(AppendMethod(nil, channel, m))
}

func (s *server) sendContent(m Method, raw, body []byte) {
	s.write(AppendContent(AppendMethod(AppendHeartbeat(nil), 1, m), 1, clientFrameMax, raw, body))
}

func (s *server) receive() Method {
	m, err := ParseMethod(mustNext(s.t, s.frames).Payload)
	s.must(err)
	return m
}

// call checks that a client call sends want, and returns once it has taken the reply.
func (s *server) call(client func() error, want, reply Method) {
	s.t.Helper()
	wait := s.start(client)
	s.equal(s.receive(), want)
	if reply != nil {
		s.send(reply)
	}
	wait()
}

func TestClientDeclarations(t *testing.T) {
	s := connectClient(t)
	ch := s.channel
	theirs, ours := amqp.Table{"k": "v"}, field.Table{{Name: "k", Value: "v"}}

	// One flag at a time, so that two swapped bits cannot hide.
	for i := range 4 {
		a, b, c, noWait := i == 0, i == 1, i == 2, i == 3
		answer := func(m Method) Method {
			if noWait {
				return nil
			}
			return m
		}
		s.call(func() error { return ch.ExchangeDeclare("x", "topic", a, b, c, noWait, theirs) },
			&ExchangeDeclare{Exchange: "x", Type: "topic", Durable: a, AutoDelete: b, Internal: c, NoWait: noWait, Arguments: ours},
			answer(&ExchangeDeclareOk{}))
		s.call(func() error { return ch.ExchangeDelete("x", a, noWait) },
			&ExchangeDelete{Exchange: "x", IfUnused: a, NoWait: noWait}, answer(&ExchangeDeleteOk{}))
		s.call(func() error { return ch.ExchangeBind("d", "k", "s", noWait, theirs) },
			&ExchangeBind{Destination: "d", Source: "s", RoutingKey: "k", NoWait: noWait, Arguments: ours}, answer(&ExchangeBindOk{}))
		s.call(func() error { return ch.ExchangeUnbind("d", "k", "s", noWait, theirs) },
			&ExchangeUnbind{Destination: "d", Source: "s", RoutingKey: "k", NoWait: noWait, Arguments: ours}, answer(&ExchangeUnbindOk{}))
		s.call(func() error { _, err := ch.QueueDeclare("q", a, b, c, noWait, theirs); return err },
			&QueueDeclare{Queue: "q", Durable: a, AutoDelete: b, Exclusive: c, NoWait: noWait, Arguments: ours}, answer(&QueueDeclareOk{}))
		s.call(func() error { return ch.QueueBind("q", "k", "x", noWait, theirs) },
			&QueueBind{Queue: "q", Exchange: "x", RoutingKey: "k", NoWait: noWait, Arguments: ours}, answer(&QueueBindOk{}))
		s.call(func() error { _, err := ch.QueueDelete("q", a, b, noWait); return err },
			&QueueDelete{Queue: "q", IfUnused: a, IfEmpty: b, NoWait: noWait}, answer(&QueueDeleteOk{}))
		s.call(func() error { _, err := ch.Consume("q", "c", a, b, c, noWait, theirs); return err },
			&BasicConsume{Queue: "q", ConsumerTag: "c", NoAck: a, Exclusive: b, NoLocal: c, NoWait: noWait, Arguments: ours},
			answer(&BasicConsumeOk{"c"}))
		s.call(func() error { return ch.Cancel("c", noWait) }, &BasicCancel{"c", noWait}, answer(&BasicCancelOk{"c"}))
	}

	s.call(func() error { return ch.ExchangeDeclarePassive("x", "", false, false, false, false, nil) },
		&ExchangeDeclare{Exchange: "x", Passive: true}, &ExchangeDeclareOk{})
	s.call(func() error { return ch.QueueUnbind("q", "k", "x", theirs) },
		&QueueUnbind{Queue: "q", Exchange: "x", RoutingKey: "k", Arguments: ours}, &QueueUnbindOk{})

	var queue amqp.Queue
	var purged, deleted int
	s.call(func() (err error) {
		queue, err = ch.QueueDeclarePassive("q", false, false, false, false, nil)
		return err
	},
		&QueueDeclare{Queue: "q", Passive: true}, &QueueDeclareOk{Queue: "q", Messages: 3, Consumers: 2})
	s.call(func() (err error) { purged, err = ch.QueuePurge("q", false); return err }, &QueuePurge{Queue: "q"}, &QueuePurgeOk{4})
	s.call(func() (err error) { deleted, err = ch.QueueDelete("q", false, false, false); return err },
		&QueueDelete{Queue: "q"}, &QueueDeleteOk{5})
	s.equal([]any{queue, purged, deleted}, []any{amqp.Queue{Name: "q", Messages: 3, Consumers: 2}, 4, 5})
}

func TestClientChannelControl(t *testing.T) {
	s := connectClient(t)
	ch := s.channel
	s.call(func() error { return ch.Qos(3, 0, true) }, &BasicQos{PrefetchCount: 3, Global: true}, &BasicQosOk{})
	s.call(func() error { return ch.Flow(true) }, &ChannelFlow{true}, &ChannelFlowOk{true})
	s.call(func() error { return ch.Ack(1<<40, true) }, &BasicAck{1 << 40, true}, nil)
	s.call(func() error { return ch.Nack(2, false, true) }, &BasicNack{DeliveryTag: 2, Requeue: true}, nil)
	s.call(func() error { return ch.Reject(3, true) }, &BasicReject{3, true}, nil)
	s.call(func() error { return ch.Recover(true) }, &BasicRecover{true}, &BasicRecoverOk{}) //nolint:staticcheck // deprecated, but still sent
	s.call(ch.Tx, &TxSelect{}, &TxSelectOk{})
	s.call(ch.TxCommit, &TxCommit{}, &TxCommitOk{})
	s.call(ch.TxRollback, &TxRollback{}, &TxRollbackOk{})
	s.call(func() error { return ch.Confirm(false) }, &ConfirmSelect{}, &ConfirmSelectOk{})
	s.call(func() error { return s.client.UpdateSecret("s", "r") },
		&ConnectionUpdateSecret{Secret: "s", Reason: "r"}, &ConnectionUpdateSecretOk{})

	blocked := s.client.NotifyBlocked(make(chan amqp.Blocking, 2))
	s.send(&ConnectionBlocked{"disk"})
	s.send(&ConnectionUnblocked{})
	s.equal([]amqp.Blocking{<-blocked, <-blocked}, []amqp.Blocking{{Active: true, Reason: "disk"}, {}})

	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	s.send((*ChannelClose)(Errorf(NotFound, "no queue")))
	s.equal(s.receive(), &ChannelCloseOk{})
	reason := <-closed
	s.equal([]any{reason.Code, reason.Reason}, []any{404, "NOT_FOUND - no queue"})

	wait := s.start(s.client.Close)
	s.equal(s.receive().(*ConnectionClose).Code, uint16(ReplySuccess))
	s.send(&ConnectionCloseOk{})
	wait()
}

func TestClientMessages(t *testing.T) {
	s := connectClient(t)
	ch := s.channel
	sent := amqp.Publishing{
		ContentType: "ct", ContentEncoding: "ce", DeliveryMode: 2, Priority: 5, CorrelationId: "ci", ReplyTo: "rt",
		Expiration: "60", MessageId: "mi", Timestamp: time.Unix(1700000000, 0), Type: "ty", UserId: "ui", AppId: "ai",
		Headers: amqp.Table{"all": []any{
			true, int8(-1), int16(-2), int32(-3), int64(-4), uint8(5), uint16(6), uint32(7), float32(1.5), 2.5,
			amqp.Decimal{Scale: 2, Value: -150}, "s", []byte("x"), time.Unix(9, 0), amqp.Table{"n": nil},
		}},
		Body: fieldtest.Bytes(fieldtest.Seeded(t), 3*clientFrameMax),
	}
	want := field.Properties{
		Present:     ^((field.HasClusterID - 1) | field.HasClusterID),
		ContentType: "ct", ContentEncoding: "ce", DeliveryMode: 2, Priority: 5, CorrelationID: "ci", ReplyTo: "rt",
		Expiration: "60", MessageID: "mi", Timestamp: 1700000000, Type: "ty", UserID: "ui", AppID: "ai",
		Headers: field.Table{{Name: "all", Value: []any{
			true, int8(-1), int16(-2), int32(-3), int64(-4), uint8(5), uint16(6), uint32(7), float32(1.5), 2.5,
			field.Decimal{Scale: 2, Value: -150}, "s", []byte("x"), field.Timestamp(9), field.Table{{Name: "n", Value: nil}},
		}}},
	}
	raw := field.AppendProperties(nil, &want)

	wait := s.start(func() error { return ch.PublishWithContext(t.Context(), "x", "k", true, false, sent) })
	s.equal(s.receive(), &BasicPublish{Exchange: "x", RoutingKey: "k", Mandatory: true})
	size, gotRaw, err := ParseContentHeader(mustNext(t, s.frames).Payload)
	s.must(err)
	s.equal(gotRaw, raw)
	got, err := field.ParseProperties(gotRaw)
	s.must(err)
	s.equal(got, want)
	var body []byte
	for uint64(len(body)) < size {
		body = append(body, mustNext(t, s.frames).Payload...)
	}
	s.equal(body, sent.Body)
	wait()

	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	s.sendContent(&BasicReturn{Code: NoRoute, Text: "NO_ROUTE", Exchange: "x", RoutingKey: "k"}, raw, nil)
	r := <-returns
	s.equal([]any{r.ReplyCode, r.ReplyText, r.Exchange, r.RoutingKey}, []any{uint16(312), "NO_ROUTE", "x", "k"})

	var deliveries <-chan amqp.Delivery
	s.call(func() (err error) {
		deliveries, err = ch.Consume("q", "c", false, false, false, false, nil)
		return err
	},
		&BasicConsume{Queue: "q", ConsumerTag: "c"}, &BasicConsumeOk{"c"})
	s.sendContent(&BasicDeliver{ConsumerTag: "c", DeliveryTag: 7, Redelivered: true, Exchange: "x", RoutingKey: "k"}, raw, body)
	d := <-deliveries
	s.equal([]any{d.DeliveryTag, d.Redelivered, d.Exchange, d.RoutingKey, d.Headers, d.AppId, bytes.Equal(d.Body, body)},
		[]any{uint64(7), true, "x", "k", sent.Headers, "ai", true})

	var found bool
	get := func() (err error) { d, found, err = ch.Get("q", true); return err }
	s.call(get, &BasicGet{"q", true}, &BasicGetEmpty{})
	s.equal(found, false)
	wait = s.start(get)
	s.receive()
	s.sendContent(&BasicGetOk{DeliveryTag: 8, Exchange: "x", RoutingKey: "k", Messages: 2}, raw, body)
	wait()
	s.equal([]any{found, d.DeliveryTag, d.Exchange, d.RoutingKey, d.MessageCount}, []any{true, uint64(8), "x", "k", uint32(2)})
}

func TestClientAMQPLAIN(t *testing.T) {
	got, err := field.ParseFields([]byte((&amqp.AMQPlainAuth{Username: "u", Password: "p"}).Response()))
	if want := (field.Table{{Name: "LOGIN", Value: "u"}, {Name: "PASSWORD", Value: "p"}}); err != nil || !reflect.DeepEqual(got.Sorted(), want) {
		t.Fatalf("got %v, %v", got, err)
	}
}
