package rabbitmq

import (
	"strings"

	"github.com/spoormq/spoor/internal/record/field"
)

// A selection is the part of each object that a query requests.
type selection struct {
	columns columns
	noRates bool
}

// columns are the requested fields, each with the requested fields inside it. Nil selects all.
type columns map[string]columns

func (req *request) selection() (s selection) {
	query := req.URL.Query()
	s.noRates = query.Get("disable_stats") == "true"
	for path := range strings.FieldsFuncSeq(query.Get("columns"), func(r rune) bool { return r == ',' }) {
		s.columns = s.columns.with(path)
	}
	return s
}

// maxColumnDepth is deeper than any field, except inside a client's tables. A longer path selects everything at that
// depth.
const maxColumnDepth = 8

// with adds a path, such as message_stats.publish_details.rate.
func (c columns) with(path string) columns {
	if c == nil {
		c = columns{}
	}
	names := strings.SplitN(path, ".", maxColumnDepth+1)
	at, last := c, min(len(names), maxColumnDepth)-1
	for _, name := range names[:last] {
		inner, wanted := at[name]
		if wanted && inner == nil {
			return c
		}
		if !wanted {
			inner = columns{}
			at[name] = inner
		}
		at = inner
	}
	at[names[last]] = nil
	return c
}

// apply does not modify o. Message counts are kept even without rates, since they cost nothing.
func (s selection) apply(o object) object {
	if s.noRates {
		o = withoutRates(o)
	}
	return s.columns.project(o).(object)
}

func withoutRates(o object) object {
	kept := object{}
	for name, v := range o {
		details, _ := v.(object)
		if name != "message_stats" && name != "churn_rates" && (details["rate"] == nil || !strings.HasSuffix(name, "_details")) {
			kept[name] = v
		}
	}
	return kept
}

// project keeps the requested fields of an object, or of each object in a list. As in RabbitMQ, a table is kept whole,
// since its names may contain dots.
func (c columns) project(v any) any {
	if c == nil {
		return v
	}
	switch v := v.(type) {
	case object:
		kept := object{}
		for name, field := range v {
			if inner, wanted := c[name]; wanted {
				kept[name] = inner.project(field)
			}
		}
		return kept
	case []object:
		kept := make([]any, len(v))
		for i := range v {
			kept[i] = c.project(v[i])
		}
		return kept
	}
	return v
}

// fieldAt returns a value by its path, or nil.
func fieldAt(v any, path string) any {
	for name := range strings.SplitSeq(path, ".") {
		switch o := v.(type) {
		case object:
			v = o[name]
		case table:
			v = field.Table(o).ToJSON(field.MarkFloats)[name]
		default:
			return nil
		}
	}
	return v
}
