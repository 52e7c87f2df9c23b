package message

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/record/field"
)

// headerParsers has the types that the value of a header can be given as.
var headerParsers = map[string]func(string) (any, error){
	"string":    func(text string) (any, error) { return text, nil },
	"bytes":     func(text string) (any, error) { return []byte(text), nil },
	"bool":      func(text string) (any, error) { return strconv.ParseBool(text) },
	"int":       parseInteger[int64],
	"int8":      parseInteger[int8],
	"int16":     parseInteger[int16],
	"int32":     parseInteger[int32],
	"int64":     parseInteger[int64],
	"uint8":     parseInteger[uint8],
	"uint16":    parseInteger[uint16],
	"uint32":    parseInteger[uint32],
	"timestamp": parseInteger[field.Timestamp],
	"float":     func(text string) (any, error) { return strconv.ParseFloat(text, 64) },
	"float32": func(text string) (any, error) {
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	},
	"json": parseJSON,
}

func parseInteger[T int8 | int16 | int32 | ~int64 | uint8 | uint16 | uint32](text string) (any, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err == nil && int64(T(n)) != n {
		err = strconv.ErrRange
	}
	return T(n), err
}

func parseJSON(text string) (any, error) {
	var v any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more after the value")
	}
	// The value is wrapped as deeply as an Edit stores it, so that the limit on nesting is checked for that.
	t, err := field.TableFromJSON(map[string]any{"": map[string]any{"": v}})
	return tableValue[any](field.Lookup[any](t, ""), ""), err
}

// ParseHeader reads NAME=TEXT, or NAME:TYPE=VALUE. A name that has a colon needs the second form. An error never quotes the value.
func ParseHeader(text string) (field.Field, error) {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return field.Field{}, errors.New("a header to set is written NAME=TEXT or NAME:TYPE=VALUE, as in retries:int=0")
	}
	kind := "string"
	if i := strings.LastIndexByte(name, ':'); i >= 0 {
		name, kind = name[:i], name[i+1:]
	}
	parse := headerParsers[kind]
	if parse == nil {
		return field.Field{}, fmt.Errorf("there is no header type %.40q; the types are %s, and a name that has a colon needs one after it",
			kind, strings.Join(slices.Sorted(maps.Keys(headerParsers)), ", "))
	}
	v, err := parse(value)
	if number, ok := errors.AsType[*strconv.NumError](err); ok {
		err = number.Err
	}
	if err == nil && notFinite(v) {
		err = errors.New("it is NaN or an infinity")
	}
	if err != nil {
		return field.Field{}, fmt.Errorf("the value of header %.40q is no %s: %w", name, kind, err)
	}
	return field.Field{Name: name, Value: v}, nil
}

// HeaderTypes returns the type of each header that is not a string, as [ParseHeader] names it. A decimal, a table, an array and
// a null are "other".
func HeaderTypes(headers field.Table) map[string]string {
	types := map[string]string{}
	for _, f := range slices.Backward(headers) {
		switch f.Value.(type) {
		case string:
			delete(types, f.Name)
		case bool, int8, int16, int32, int64, uint8, uint16, uint32, float32:
			types[f.Name] = fmt.Sprintf("%T", f.Value)
		case float64:
			types[f.Name] = "float"
		case []byte:
			types[f.Name] = "bytes"
		case field.Timestamp:
			types[f.Name] = "timestamp"
		default:
			types[f.Name] = "other"
		}
	}
	return types
}
