package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/record/field"
)

// Method is a pointer to one of this package's method structs.
type Method interface {
	// ID returns the numbers that the protocol gives to the method.
	ID() (class, method uint16)

	// fields passes each field to c in wire order, a reserved one as a throwaway
	// value. The codec travels by value so that it stays off the heap.
	fields(c field.Codec) field.Codec
}

// ErrUnknownMethod is wrapped by ParseMethod for numbers that name no method.
var ErrUnknownMethod = errors.New("unknown method")

const (
	classConnection = 10
	classChannel    = 20
	classAccess     = 30
	classExchange   = 40
	classQueue      = 50
	classBasic      = 60
	classConfirm    = 85
	classTx         = 90
)

// ParseMethod decodes the payload of a method frame. The result does not alias it.
func ParseMethod(payload []byte) (Method, error) {
	if len(payload) < 4 {
		return nil, fmt.Errorf("method frame: %w", field.ErrTruncated)
	}
	class, method := binary.BigEndian.Uint16(payload), binary.BigEndian.Uint16(payload[2:])
	k, ok := methodKinds[methodKey(class, method)]
	if !ok {
		return nil, fmt.Errorf("%w %d of class %d", ErrUnknownMethod, method, class)
	}
	m := k.create()
	c := m.fields(field.Decoder(payload[4:]))
	if err := c.Finish(); err != nil {
		return nil, fmt.Errorf("%s: %w", k.name, err)
	}
	return m, nil
}

// AppendMethod appends m as a whole frame. It allocates nothing itself, but m
// escapes: a hot path keeps one struct and refills it.
func AppendMethod(dst []byte, channel uint16, m Method) []byte {
	start := len(dst)
	class, method := m.ID()
	dst = beginFrame(dst, FrameMethod, channel)
	dst = binary.BigEndian.AppendUint32(dst, methodKey(class, method))
	return endFrame(m.fields(field.Encoder(dst)).Bytes(), start)
}

// MethodName returns the protocol's name for m, such as "queue.declare".
func MethodName(m Method) string {
	return methodKinds[methodKey(m.ID())].name
}

func methodKey(class, method uint16) uint32 { return uint32(class)<<16 | uint32(method) }

type methodKind struct {
	name   string
	create func() Method
}

func kind[T any, P interface {
	*T
	Method
}](name string) methodKind {
	return methodKind{name, func() Method { return P(new(T)) }}
}

func byKey(kinds ...methodKind) map[uint32]methodKind {
	keyed := make(map[uint32]methodKind, len(kinds))
	for _, k := range kinds {
		keyed[methodKey(k.create().ID())] = k
	}
	return keyed
}

// methodKinds is never written after initialisation.
var methodKinds = byKey(
	kind[ConnectionStart]("connection.start"),
	kind[ConnectionStartOk]("connection.start-ok"),
	kind[ConnectionSecure]("connection.secure"),
	kind[ConnectionSecureOk]("connection.secure-ok"),
	kind[ConnectionTune]("connection.tune"),
	kind[ConnectionTuneOk]("connection.tune-ok"),
	kind[ConnectionOpen]("connection.open"),
	kind[ConnectionOpenOk]("connection.open-ok"),
	kind[ConnectionClose]("connection.close"),
	kind[ConnectionCloseOk]("connection.close-ok"),
	kind[ConnectionBlocked]("connection.blocked"),
	kind[ConnectionUnblocked]("connection.unblocked"),
	kind[ConnectionUpdateSecret]("connection.update-secret"),
	kind[ConnectionUpdateSecretOk]("connection.update-secret-ok"),
	kind[ChannelOpen]("channel.open"),
	kind[ChannelOpenOk]("channel.open-ok"),
	kind[ChannelFlow]("channel.flow"),
	kind[ChannelFlowOk]("channel.flow-ok"),
	kind[ChannelClose]("channel.close"),
	kind[ChannelCloseOk]("channel.close-ok"),
	kind[AccessRequest]("access.request"),
	kind[AccessRequestOk]("access.request-ok"),
	kind[ExchangeDeclare]("exchange.declare"),
	kind[ExchangeDeclareOk]("exchange.declare-ok"),
	kind[ExchangeDelete]("exchange.delete"),
	kind[ExchangeDeleteOk]("exchange.delete-ok"),
	kind[ExchangeBind]("exchange.bind"),
	kind[ExchangeBindOk]("exchange.bind-ok"),
	kind[ExchangeUnbind]("exchange.unbind"),
	kind[ExchangeUnbindOk]("exchange.unbind-ok"),
	kind[QueueDeclare]("queue.declare"),
	kind[QueueDeclareOk]("queue.declare-ok"),
	kind[QueueBind]("queue.bind"),
	kind[QueueBindOk]("queue.bind-ok"),
	kind[QueuePurge]("queue.purge"),
	kind[QueuePurgeOk]("queue.purge-ok"),
	kind[QueueDelete]("queue.delete"),
	kind[QueueDeleteOk]("queue.delete-ok"),
	kind[QueueUnbind]("queue.unbind"),
	kind[QueueUnbindOk]("queue.unbind-ok"),
	kind[BasicQos]("basic.qos"),
	kind[BasicQosOk]("basic.qos-ok"),
	kind[BasicConsume]("basic.consume"),
	kind[BasicConsumeOk]("basic.consume-ok"),
	kind[BasicCancel]("basic.cancel"),
	kind[BasicCancelOk]("basic.cancel-ok"),
	kind[BasicPublish]("basic.publish"),
	kind[BasicReturn]("basic.return"),
	kind[BasicDeliver]("basic.deliver"),
	kind[BasicGet]("basic.get"),
	kind[BasicGetOk]("basic.get-ok"),
	kind[BasicGetEmpty]("basic.get-empty"),
	kind[BasicAck]("basic.ack"),
	kind[BasicReject]("basic.reject"),
	kind[BasicRecoverAsync]("basic.recover-async"),
	kind[BasicRecover]("basic.recover"),
	kind[BasicRecoverOk]("basic.recover-ok"),
	kind[BasicNack]("basic.nack"),
	kind[ConfirmSelect]("confirm.select"),
	kind[ConfirmSelectOk]("confirm.select-ok"),
	kind[TxSelect]("tx.select"),
	kind[TxSelectOk]("tx.select-ok"),
	kind[TxCommit]("tx.commit"),
	kind[TxCommitOk]("tx.commit-ok"),
	kind[TxRollback]("tx.rollback"),
	kind[TxRollbackOk]("tx.rollback-ok"),
)
