package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// The library builds a whole message in memory, where two bytes of a body can take hundreds. So a body may have maxValues values, of
// which a nested message counts as messageWeight.
const (
	maxValues     = 1_000_000
	messageWeight = 8
)

var errTooManyValues = fmt.Errorf("%w: over %d values or %d nested messages", ErrTooLarge, maxValues, maxValues/messageWeight)

// A protoWriter writes a message much as Protobuf's JSON mapping does. It differs so that expressions are plain: fields have the
// names of the .proto file, 64-bit integers are numbers, and every field is there, with its default, or null if it has presence.
type protoWriter struct {
	writer
	// find returns the type of an Any, or nil.
	find func(name string) protoreflect.MessageDescriptor
	// values counts towards maxValues, and copied counts the bytes of each Any, which are parsed once more for each level.
	values, copied int
	partial        bool
}

func decodeProtobuf(body []byte, t protoreflect.MessageDescriptor, find func(string) protoreflect.MessageDescriptor) (Decoded, error) {
	if len(body) > MaxSize {
		return Decoded{}, errTooLong
	}
	w := protoWriter{find: find}
	m, err := w.parse(body, t, 0)
	if err == nil && len(m.GetUnknown()) == len(body) && len(body) > 0 {
		err = errors.New("it has none of that type's fields")
	}
	if err == nil {
		err = cmp.Or(w.message(m, 0), w.check(0))
	}
	if err != nil {
		return Decoded{}, fmt.Errorf("as %s: %w", t.FullName(), err)
	}
	return Decoded{JSON: w.out, Type: string(t.FullName()), Partial: w.partial}, nil
}

func (w *protoWriter) parse(b []byte, t protoreflect.MessageDescriptor, depth int) (protoreflect.Message, error) {
	if err := w.weigh(b, t, depth); err != nil {
		return nil, err
	}
	m := dynamicpb.NewMessage(t)
	// With no extensions to resolve, it builds only what has been weighed.
	return m, proto.UnmarshalOptions{AllowPartial: true, Resolver: new(protoregistry.Types)}.Unmarshal(b, m)
}

// weigh counts a message's values, and checks its depth, without building it.
func (w *protoWriter) weigh(b []byte, t protoreflect.MessageDescriptor, depth int) error {
	if depth > MaxDepth {
		return errTooDeep
	}
	for len(b) > 0 {
		number, wireType, n := protowire.ConsumeField(b)
		if n < 0 {
			return protowire.ParseError(n)
		}
		_, _, tagSize := protowire.ConsumeTag(b)
		value := b[tagSize:n]
		switch b = b[n:]; wireType {
		case protowire.BytesType:
			value, _ = protowire.ConsumeBytes(value)
		case protowire.StartGroupType:
			value, _ = protowire.ConsumeGroup(number, value)
		}
		switch f := t.Fields().ByNumber(number); {
		case f == nil || wireType == wireTypeOf(f) && f.Message() == nil:
			w.values++
		case wireType == wireTypeOf(f):
			w.values += messageWeight
			if err := w.weigh(value, f.Message(), depth+1); err != nil {
				return err
			}
		case wireType == protowire.BytesType && f.IsList() && f.Message() == nil:
			w.values += 1 + packedCount(value, wireTypeOf(f))
		default:
			// The library would skip it, and a body of another type would pass for one with default values.
			return fmt.Errorf("its field %d is not the %s that %s is", number, f.Kind(), f.FullName())
		}
		if w.values > maxValues {
			return errTooManyValues
		}
	}
	return nil
}

func wireTypeOf(f protoreflect.FieldDescriptor) protowire.Type {
	switch f.Kind() {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

func packedCount(packed []byte, t protowire.Type) (n int) {
	switch t {
	case protowire.Fixed32Type:
		return len(packed) / 4
	case protowire.Fixed64Type:
		return len(packed) / 8
	}
	for _, c := range packed {
		n += int(^c >> 7) // the last byte of a varint
	}
	return n
}

func (w *protoWriter) message(m protoreflect.Message, depth int) error {
	w.partial = w.partial || len(m.GetUnknown()) > 0
	if t := m.Descriptor(); isWellKnown(t) {
		switch t.Name() {
		case "Any":
			return w.any(m, depth)
		case "Timestamp", "Duration", "FieldMask", "Struct", "Value", "ListValue":
			if w.canonical(m) {
				return nil
			}
		default:
			if t.ParentFile().Path() == "google/protobuf/wrappers.proto" {
				return w.single(t.Fields().Get(0), m.Get(t.Fields().Get(0)), depth)
			}
		}
	}
	w.raw("{")
	return w.fields(m, depth)
}

// canonical writes a well-known type in its own JSON form. It fails for a value that has none, such as a time after the year 9999.
func (w *protoWriter) canonical(m protoreflect.Message) bool {
	text, err := protojson.Marshal(m.Interface())
	if err != nil {
		return false
	}
	// The library varies its spaces on purpose.
	out := bytes.NewBuffer(w.out)
	err = json.Compact(out, text)
	w.out = out.Bytes()
	return err == nil
}

// fields ends an object with the fields of a message.
func (w *protoWriter) fields(m protoreflect.Message, depth int) (err error) {
	fields := m.Descriptor().Fields()
	for i := 0; i < fields.Len() && err == nil; i++ {
		f := fields.Get(i)
		switch w.name(string(f.Name())); {
		case f.IsList():
			err = w.list(f, m.Get(f).List(), depth+1)
		case f.IsMap():
			err = w.entries(f, m.Get(f).Map(), depth+1)
		case f.HasPresence() && !m.Has(f) && !f.HasDefault():
			w.raw("null")
		default:
			err = w.single(f, m.Get(f), depth+1)
		}
	}
	w.raw("}")
	return err
}

// any writes an Any's fields beside its "@type". One of an unknown type keeps its bytes as "value".
func (w *protoWriter) any(m protoreflect.Message, depth int) error {
	fields := m.Descriptor().Fields()
	url, value := m.Get(fields.ByName("type_url")).String(), m.Get(fields.ByName("value")).Bytes()
	w.raw(`{"@type":`)
	w.text(url)
	t := w.find(url)
	if t == nil {
		w.name("value")
		w.bytes(value)
		w.raw("}")
		w.partial = w.partial || len(value) > 0
		return nil
	}
	if w.copied += len(value); w.copied > 2*MaxSize {
		return errTooLong
	}
	inner, err := w.parse(value, t, depth+1)
	switch {
	case err != nil:
	case isWellKnown(t):
		w.name("value")
		err = w.message(inner, depth+1)
		w.raw("}")
	default:
		w.partial = w.partial || len(inner.GetUnknown()) > 0
		err = w.fields(inner, depth+1)
	}
	return err
}

func (w *protoWriter) list(f protoreflect.FieldDescriptor, list protoreflect.List, depth int) (err error) {
	w.raw("[")
	for i := 0; i < list.Len() && err == nil; i++ {
		w.comma()
		err = w.single(f, list.Get(i), depth)
	}
	w.raw("]")
	return err
}

// entries sorts a map by its keys, so that a body always has the same text.
func (w *protoWriter) entries(f protoreflect.FieldDescriptor, entries protoreflect.Map, depth int) (err error) {
	keys := make([]protoreflect.MapKey, 0, entries.Len())
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
	w.raw("{")
	for i := 0; i < len(keys) && err == nil; i++ {
		w.name(keys[i].String())
		err = w.single(f.MapValue(), entries.Get(keys[i]), depth)
	}
	w.raw("}")
	return err
}

func (w *protoWriter) single(f protoreflect.FieldDescriptor, value protoreflect.Value, depth int) error {
	if err := w.check(depth); err != nil {
		return err
	}
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return w.message(v, depth)
	case protoreflect.EnumNumber:
		if named := f.Enum().Values().ByNumber(v); named != nil {
			w.text(string(named.Name()))
		} else {
			w.int(int64(v))
		}
	case bool:
		w.bool(v)
	case int32, int64:
		w.int(value.Int())
	case uint32, uint64:
		w.uint(value.Uint())
	case float32:
		w.float(value.Float(), 32)
	case float64:
		w.float(v, 64)
	case string:
		w.text(v)
	case []byte:
		w.bytes(v)
	}
	return nil
}
