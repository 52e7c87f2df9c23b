package replay

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/record"
)

// The limits of one flow.
const (
	maxFlowMessages = 1000
	// maxFlowSearches bounds the passes through the index, of which a usual flow needs two.
	maxFlowSearches = 1000
	// maxFlowSteps bounds the steps of one message.
	maxFlowSteps = 100
)

// ErrFlowLimit means that a flow goes on beyond the messages that were visited.
var ErrFlowLimit = errors.New("this is only a part of the flow")

// FlowQuery names the messages that a flow is followed from, by exactly one field of Selector or by TraceID.
type FlowQuery struct {
	Selector
	// TraceID is the 32 hexadecimal digits of a W3C trace id, or a whole traceparent header.
	TraceID string
	// VHost, if set, keeps the flow within one virtual host.
	VHost string
	// Visible, if set, says which messages there are. The flow is not followed through others. It is not a promised API.
	Visible func(vhost string, message uint64) bool
}

func (q FlowQuery) String() string {
	if q.TraceID != "" {
		return fmt.Sprintf("a message with the trace id %q", q.TraceID)
	}
	return q.Selector.String()
}

// Validate reports what is wrong with q.
func (q FlowQuery) Validate() error {
	given := 0
	for _, set := range []bool{q.Message != 0, q.MessageID != "", q.CorrelationID != "", q.TraceID != ""} {
		given += choose(set, 1, 0)
	}
	if given != 1 {
		return errors.New("name either a message's number, its message-id, its correlation-id or its trace id")
	}
	if q.TraceID != "" && q.trace() == (record.TraceID{}) {
		return fmt.Errorf("%.60q is not a trace id; write its 32 hexadecimal digits, or a whole traceparent header", q.TraceID)
	}
	return nil
}

// trace returns zero unless TraceID is valid.
func (q FlowQuery) trace() record.TraceID {
	if id, err := hex.DecodeString(q.TraceID); err == nil && len(id) == len(record.TraceID{}) {
		return record.TraceID(id)
	}
	return record.ParseTraceParent(strings.ToLower(q.TraceID)).ID
}

// A Link says what ties a message to the earlier ones of its flow.
type Link string

// The links, strongest first. A message has the first that applies.
const (
	// LinkCopy is of a replay's copy, whose parent is its original.
	LinkCopy Link = "copy"
	// LinkMessageID means that its correlation id is its parent's message id, as in a reply.
	LinkMessageID Link = "message_id"
	// LinkTrace and LinkCorrelationID mean that earlier messages have the same id. Its parent is the one of those that its
	// publisher is likeliest to have been handling, and it has none if none had been delivered.
	LinkTrace         Link = "trace_id"
	LinkCorrelationID Link = "correlation_id"
	// LinkInferred means that its publisher's connection had just one message unacked, which is its parent.
	LinkInferred Link = "inferred"
)

// FlowMessage is one message of a flow.
type FlowMessage struct {
	// Message is the number of its publish record, and Time that record's.
	Message   uint64 `json:"message"`
	MessageID string `json:"message_id,omitempty"`
	// Parent is the message that led to it, or 0. Depth counts its ancestors.
	Parent uint64 `json:"parent,omitempty"`
	Depth  int    `json:"depth"`
	// Link is empty if nothing ties it to an earlier message. Inferred means that it is LinkInferred.
	Link     Link `json:"link,omitempty"`
	Inferred bool `json:"inferred,omitempty"`

	CorrelationID string    `json:"correlation_id,omitempty"`
	TraceID       string    `json:"trace_id,omitempty"`
	SpanID        string    `json:"span_id,omitempty"`
	Time          time.Time `json:"time"`
	VHost         string    `json:"vhost"`
	Exchange      string    `json:"exchange"`
	RoutingKey    string    `json:"routing_key"`
	// Client published it, unless the replay named Replay did.
	Client
	Replay     string `json:"replay,omitempty"`
	RolledBack bool   `json:"rolled_back,omitempty"`

	// Steps are in the order in which they began. If there are too many, it has the first ones and the last, and OmittedSteps
	// counts those in between.
	Steps        []*FlowStep `json:"steps"`
	OmittedSteps int         `json:"omitted_steps,omitempty"`
}

// Flow visits the messages that are linked to the selected ones, directly or through others. Each comes after its parent, and
// before that parent's next child. It reads no payload, and only the parts of the log that mention them.
//
// If there is no such message, the error matches [ErrNotFound]. If there are too many, it visits some and then returns an error
// that matches [ErrFlowLimit].
func (h *History) Flow(ctx context.Context, q FlowQuery, visit func(FlowMessage) error) error {
	if err := q.Validate(); err != nil {
		return err
	}
	l, err := h.newListing(ctx, Filter{}, nil)
	if err != nil {
		return err
	}
	f := newFlow(h.newTracer(l), q)
	limit := f.search(ctx)
	switch {
	case limit != nil && !errors.Is(limit, ErrFlowLimit):
		return limit
	case len(f.members) == 0:
		return f.errNotFound(q)
	}
	if err := f.readSteps(ctx); err != nil {
		return err
	}
	if f.kept.Base > 0 && (q.Message == 0 || f.hasIDs() || f.lostCause) {
		f.options.note("earlier messages of this flow may be missing, as %s", retentionNote(f.kept, f.clock))
	}
	f.options.noteLoss(f.lost)
	return cmp.Or(visitTree(f.link(), 0, visit), limit)
}

func visitTree(siblings []*flowMember, depth int, visit func(FlowMessage) error) error {
	for _, m := range siblings {
		m.Depth = depth
		if err := visit(m.FlowMessage); err != nil {
			return err
		}
		if err := visitTree(m.children, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}
