package broker

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// This file is the transcripts' AMQP 0-9-1 client. It turns script lines into methods,
// passes them to the broker through the real session, and prints replies and records.

type request = session.Request

type client struct {
	rig        *rig
	name       string
	connection *Connection
	session    session.Session
	// open has the channels that are open, and closing those that the broker has
	// closed and for which it awaits a close-ok.
	open, closing map[uint16]bool
}

// client returns the connection of that name, opening it if need be.
func (r *rig) client(name string) *client {
	if c := r.clients[name]; c == nil || c.connection.closed && !r.manual {
		r.quietly(func() { r.connect(name, line{}) })
	}
	return r.clients[name]
}

// connect runs "connect NAME [user=] [vhost=] [channel-max=] [no-cancel-notify] [block-notify]".
func (r *rig) connect(name string, l line) {
	c := &client{rig: r, name: name, open: map[uint16]bool{}, closing: map[uint16]bool{}}
	c.session.Options = session.Options{
		ChannelMax: int(cmp.Or(l.number("channel-max"), 10)), CancelNotify: !l.has("no-cancel-notify"), BlockNotify: l.has("block-notify"),
	}
	r.clients[name] = c
	user := cmp.Or(l.text("user"), "guest")
	r.step(func() {
		c.connection = r.broker.Connect(Client{
			ConnectionOpen: record.ConnectionOpen{VHost: cmp.Or(l.text("vhost"), "/"), User: user, Name: name},
			Credential:     r.broker.Credential(user), Outbox: c,
		})
	})
}

// opening returns the commands that open a channel, if it is not open.
func (c *client) opening(id uint16) (commands []request) {
	if c.closing[id] {
		commands = append(commands, request{Channel: id, Method: &wire.ChannelCloseOk{}})
	}
	if !c.open[id] {
		commands = append(commands, request{Channel: id, Method: &wire.ChannelOpen{}})
	}
	return commands
}

// send hands over commands as one batch, on a channel that it opens if need be.
func (c *client) send(id uint16, commands ...request) {
	for i := range commands {
		commands[i].Channel = id
	}
	c.submit(c.translate(append(c.opening(id), commands...)...))
}

func (c *client) translate(requests ...request) (commands []command.Command) {
	for _, r := range requests {
		commands = c.session.Translate(commands, r)
	}
	return commands
}

func (c *client) submit(commands []command.Command) {
	for len(commands) > 0 {
		for c.connection.Busy() != nil {
			c.rig.step(c.rig.broker.RunTimers)
		}
		c.rig.step(func() { commands = c.rig.broker.Handle(c.connection, commands) })
	}
}

// sendMethods runs a line of the form "[CLIENT/CHANNEL] class.method [field[=value]]...".
// The default address is a/1. Methods that are joined by " ; " go in one batch,
// and each may name another channel of the same client.
func (r *rig) sendMethods(text string) {
	for i, name := range r.generated {
		text = strings.ReplaceAll(text, generatedAlias(i), name)
	}
	var commands []command.Command
	name, id := "a", uint16(1)
	for part := range strings.SplitSeq(text, " ; ") {
		if address, rest, _ := strings.Cut(part, " "); strings.Contains(address, "/") {
			_, err := fmt.Sscanf(strings.Replace(address, "/", " ", 1), "%s %d", &name, &id)
			r.check(err)
			part = rest
		}
		if c := r.client(name); !r.manual && id != 0 {
			r.quietly(func() { c.submit(c.translate(c.opening(id)...)) })
		}
		replyAddress := fmt.Sprintf("%s.%s%d", message.DirectReplyTo, name, id)
		request := r.buildRequest(part, replyAddress)
		request.Channel = id
		for _, cmd := range r.client(name).translate(request) {
			// A script cannot know a random address, and is no Celery worker.
			if op, ok := cmd.Op.(*command.Consume); ok && op.ReplyAddress != "" {
				op.ReplyAddress = replyAddress
			} else if op, ok := cmd.Op.(*command.SetPrefetch); ok {
				op.Running = strings.Contains(part, "reach-consumers")
			}
			commands = append(commands, cmd)
		}
	}
	r.client(name).submit(commands)
}

// buildRequest builds any method. A setting names a field, such as no-wait for NoWait,
// or is an argument. A basic.publish takes a message id and the settings of publishCommand.
func (r *rig) buildRequest(text, replyAddress string) request {
	verb, l := parseLine(text)
	if verb == "basic.publish" {
		l.settings = append(l.settings, field.Field{Name: "reply-address", Value: replyAddress})
		return r.publishCommand(l.name, l)
	}
	if methodTypes[verb] == nil {
		r.t.Fatalf("unknown method %q", verb)
	}
	method := reflect.New(methodTypes[verb])
	for _, setting := range l.settings {
		field := method.Elem().FieldByNameFunc(func(name string) bool { return hyphenate(name) == setting.Name })
		switch _, isArgument := l.arguments().Get(setting.Name); {
		case isArgument:
			method.Elem().FieldByName("Arguments").Set(reflect.ValueOf(l.arguments()))
		case setting.Name == "reach-consumers":
		case !field.IsValid():
			r.t.Fatalf("%s has no field %q", verb, setting.Name)
		case field.Kind() == reflect.String:
			field.SetString(strings.ReplaceAll(l.text(setting.Name), `\n`, "\n"))
		default:
			field.Set(reflect.ValueOf(setting.Value).Convert(field.Type()))
		}
	}
	return request{Method: method.Interface().(wire.Method)}
}

// methodTypes has the methods that a script can send, by their names in the specification.
var methodTypes = func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, m := range []wire.Method{
		&wire.ConnectionOpen{}, &wire.ConnectionClose{}, &wire.ConnectionCloseOk{}, &wire.ConnectionUpdateSecret{},
		&wire.ChannelOpen{}, &wire.ChannelFlow{}, &wire.ChannelFlowOk{}, &wire.ChannelClose{}, &wire.ChannelCloseOk{}, &wire.AccessRequest{},
		&wire.ExchangeDeclare{}, &wire.ExchangeDelete{}, &wire.ExchangeBind{}, &wire.ExchangeUnbind{},
		&wire.QueueDeclare{}, &wire.QueueDeclareOk{}, &wire.QueueBind{}, &wire.QueueUnbind{}, &wire.QueuePurge{}, &wire.QueueDelete{},
		&wire.BasicQos{}, &wire.BasicConsume{}, &wire.BasicCancel{}, &wire.BasicCancelOk{}, &wire.BasicGet{},
		&wire.BasicAck{}, &wire.BasicNack{}, &wire.BasicReject{}, &wire.BasicRecover{}, &wire.BasicRecoverAsync{},
		&wire.ConfirmSelect{}, &wire.TxSelect{}, &wire.TxCommit{}, &wire.TxRollback{},
	} {
		types[wire.MethodName(m)] = reflect.TypeOf(m).Elem()
	}
	return types
}()

// commands builds the commands for one of the short verbs, which make durable things by default.
func (r *rig) commands(verb string, l line) (commands []request) {
	if verb == "publish" {
		for id := range strings.SplitSeq(l.name, ",") {
			commands = append(commands, r.publishCommand(id, l))
		}
		return commands
	}
	tag := uint64(l.number(""))
	method := map[string]wire.Method{
		"queue": &wire.QueueDeclare{
			Queue: l.name, Durable: !l.has("transient"), Exclusive: l.has("exclusive"), AutoDelete: l.has("auto-delete"), Arguments: l.arguments(),
		},
		"exchange": &wire.ExchangeDeclare{
			Exchange: l.name, Type: l.text("type"), Durable: !l.has("transient"), AutoDelete: l.has("auto-delete"), Arguments: l.arguments(),
		},
		"bind":            &wire.QueueBind{Queue: l.name, Exchange: l.text("exchange"), RoutingKey: l.text("key"), Arguments: l.arguments()},
		"unbind":          &wire.QueueUnbind{Queue: l.name, Exchange: l.text("exchange"), RoutingKey: l.text("key"), Arguments: l.arguments()},
		"bind-exchange":   &wire.ExchangeBind{Destination: l.name, Source: l.text("exchange"), RoutingKey: l.text("key")},
		"delete":          &wire.QueueDelete{Queue: l.name, IfEmpty: l.has("if-empty")},
		"delete-exchange": &wire.ExchangeDelete{Exchange: l.name},
		"purge":           &wire.QueuePurge{Queue: l.name},
		"qos":             &wire.BasicQos{PrefetchCount: uint16(tag), Global: l.has("global")},
		"consume":         &wire.BasicConsume{Queue: l.name, ConsumerTag: cmp.Or(l.text("as"), "c"), NoAck: l.has("auto"), Arguments: l.arguments()},
		"cancel":          &wire.BasicCancel{ConsumerTag: l.name},
		"get":             &wire.BasicGet{Queue: l.name, NoAck: l.has("auto")},
		"ack":             &wire.BasicAck{DeliveryTag: tag, Multiple: l.has("multiple")},
		"nack":            &wire.BasicNack{DeliveryTag: tag, Multiple: l.has("multiple"), Requeue: l.has("requeue")},
		"reject":          &wire.BasicReject{DeliveryTag: tag, Requeue: l.has("requeue")},
		"recover":         &wire.BasicRecover{Requeue: true},
		"confirms":        &wire.ConfirmSelect{},
		"transactions":    &wire.TxSelect{},
		"commit":          &wire.TxCommit{},
		"rollback":        &wire.TxRollback{},
		"close":           &wire.ChannelClose{},
	}[verb]
	if method == nil {
		r.t.Fatalf("unknown verb %q", verb)
	}
	return []request{{Method: method}}
}

func (r *rig) publishCommand(id string, l line) request {
	priority, _ := strconv.Atoi(l.text("priority"))
	size, _ := strconv.Atoi(l.text("size"))
	p := field.Properties{
		Present:   field.HasMessageID | field.HasDeliveryMode | field.HasPriority | field.HasHeaders,
		MessageID: id, DeliveryMode: 2, Priority: uint8(priority), Headers: l.arguments(), Expiration: l.text("expiration"),
	}
	if l.has("transient") {
		p.DeliveryMode = 1
	}
	if l.has("expiration") {
		p.Present |= field.HasExpiration
	}
	if p.UserID = l.text("user-id"); p.UserID != "" {
		p.Present |= field.HasUserID
	}
	if p.ReplyTo = l.text("reply-to"); p.ReplyTo != "" {
		p.Present |= field.HasReplyTo
	}
	method := &wire.BasicPublish{Exchange: l.text("exchange"), RoutingKey: l.text("key"), Mandatory: l.has("mandatory"), Immediate: l.has("immediate")}
	to := message.Envelope{Exchange: method.Exchange, RoutingKey: method.RoutingKey, Mandatory: method.Mandatory}
	m, err := message.Begin(to, field.AppendProperties(nil, &p), size, message.Salt{}, l.text("reply-address"))
	if err != nil {
		return request{Method: method, Err: session.MessageError(err)}
	}
	m.Append(make([]byte, size))
	m.Seal()
	return request{Method: method, Message: m}
}

// A reply is an event with its method.
type reply struct {
	Channel uint16
	Method  wire.Method
	event.Content
}

// Post tracks the client's channels, and adds its replies to the transcript.
func (c *client) Post(events []event.Event) {
	for i := range events {
		e := reply{Content: events[i].Content}
		switch e.Channel, e.Method = c.session.Reply(&events[i], &message.Content{}); e.Method.(type) {
		case nil:
			continue
		case *wire.ChannelOpenOk:
			c.open[e.Channel], c.closing[e.Channel] = true, false
		case *wire.ChannelCloseOk:
			c.open[e.Channel] = false
		case *wire.ChannelClose:
			c.open[e.Channel], c.closing[e.Channel] = false, true
		}
		if c.rig.exact {
			c.printExactly(e)
		} else {
			c.printBriefly(e)
		}
	}
}

// printBriefly adds a reply to the transcript, unless the reply says nothing.
func (c *client) printBriefly(e reply) {
	var line string
	switch m := e.Method.(type) {
	case *wire.BasicDeliver:
		line = fmt.Sprintf("deliver %s to=%s tag=%d", c.rig.describe(e.Content), e.Consumer, e.Tag)
	case *wire.BasicGetOk:
		line = fmt.Sprintf("get %s tag=%d", c.rig.describe(e.Content), m.DeliveryTag)
	case *wire.BasicReturn:
		line = "return " + c.rig.describe(e.Content)
	case *wire.BasicAck:
		line = fmt.Sprintf("confirm up to %d", m.DeliveryTag)
	case *wire.BasicNack:
		line = fmt.Sprintf("refuse %d", m.DeliveryTag)
	case *wire.BasicCancel:
		line = "cancel " + m.ConsumerTag
	case *wire.BasicGetEmpty:
		line = "empty"
	case *wire.ChannelClose:
		line = "channel closed: " + m.Text
	case *wire.ConnectionClose:
		line = "connection closed: " + m.Text
	}
	if line != "" {
		c.rig.seen = append(c.rig.seen, line)
	}
}

// printExactly adds a reply to the transcript with all its fields, and then its message if it has one.
func (c *client) printExactly(e reply) {
	r, method, content := c.rig, e.Method, ""
	if e.Message != 0 {
		m, err := message.Restore(r.payloads[e.Message], message.Changes{})
		r.check(err)
		if content = ": " + r.describe(e.Content); m.Properties.ReplyTo != "" {
			content += " reply-to=" + m.Properties.ReplyTo
		}
	}
	r.print("%s/%d %s%s%s", c.name, e.Channel, wire.MethodName(method), r.formatFields(method), content)
}

var generatedName = regexp.MustCompile(`amq\.(gen|ctag)-[\w-]{22}`)

// generatedAlias stands for a name that the broker made up, in scripts and transcripts.
func generatedAlias(i int) string { return fmt.Sprintf("<name%d>", i+1) }

// print adds an indented line to an exact transcript.
func (r *rig) print(format string, args ...any) {
	r.seen = append(r.seen, "  "+generatedName.ReplaceAllStringFunc(fmt.Sprintf(format, args...), func(name string) string {
		if !slices.Contains(r.generated, name) {
			r.generated = append(r.generated, name)
		}
		return generatedAlias(slices.Index(r.generated, name))
	}))
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func hyphenate(name string) string { return strings.ToLower(wordStart.ReplaceAllString(name, "$1-$2")) }

// formatFields prints the fields of a method or a record that are not zero, except hashes, times, queue positions and a
// flag that nearly every publish has.
func (r *rig) formatFields(of any) (text string) {
	for f, v := range reflect.Indirect(reflect.ValueOf(of)).Fields() {
		omitted := v.Kind() == reflect.Array || f.Type == reflect.TypeFor[record.Time]() || f.Type == reflect.TypeFor[record.Position]()
		if omitted || f.Name == "NoDeathHeader" || !f.IsExported() || v.IsZero() {
			continue
		}
		switch value := r.formatValue(v); {
		case v.Kind() == reflect.Struct && f.Name != "By":
			text += r.formatFields(v.Interface())
		case v.Kind() == reflect.Bool:
			text += " " + hyphenate(f.Name)
		case value != "[]":
			text += " " + hyphenate(f.Name) + "=" + value
		}
	}
	return text
}

func (r *rig) formatValue(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case record.Number:
		return r.label(value)
	case record.Actor:
		return r.label(value.Channel)
	case record.Arguments:
		return fmt.Sprint(decodeArguments(value))
	case string:
		if strings.ContainsAny(value, " \n") {
			return strconv.Quote(value)
		}
	}
	switch v.Kind() {
	case reflect.Struct:
		return "{" + strings.TrimSpace(r.formatFields(v.Interface())) + "}"
	case reflect.Slice:
		var items []string
		for _, item := range v.Seq2() {
			items = append(items, r.formatValue(item))
		}
		return fmt.Sprint(items)
	default:
		return fmt.Sprint(v.Interface())
	}
}

// label names a record by what it defines, so that transcripts do not depend on record numbers.
func (r *rig) label(n record.Number) string {
	if n == 0 {
		return ""
	}
	rec, err := record.Decode(r.records[n-1].Body)
	r.check(err)
	switch rec := rec.(type) {
	case *record.ConnectionOpen:
		return rec.Name
	case *record.ChannelOpen:
		return fmt.Sprintf("%s/%d", r.label(rec.Connection), rec.Channel)
	case *record.QueueDeclare:
		return rec.Name
	case *record.ExchangeDeclare:
		return rec.Name
	case *record.Bind:
		return r.label(rec.Source) + "->" + r.label(rec.Destination)
	case *record.Consume:
		return rec.Tag
	case *record.Publish:
		return rec.MessageID
	default:
		return reflect.TypeOf(rec).Elem().Name()
	}
}
