package lookup

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Expression returns the expression of the Search record n, or else the reason why it is gone.
func Expression(log *wal.Reader, n record.Number) (expression string, gone record.Reason, _ error) {
	switch payload, err := log.Payload(uint64(n)); {
	case errors.Is(err, wal.ErrErased):
		return "", record.Erased, nil
	case errors.Is(err, wal.ErrNotKept):
		return "", record.NotKept, nil
	case errors.Is(err, wal.ErrDamaged), errors.Is(err, wal.ErrNoPayload):
		return "", record.Damaged, nil
	default:
		return record.SearchExpression(payload), 0, err
	}
}

// Selection describes how a replay's messages were chosen, including its search expression while that is retained.
func Selection(log *wal.Reader, r *record.ReplayStart) (string, error) {
	if r.Search == 0 {
		return r.Selection, nil
	}
	expression, gone, err := Expression(log, r.Search)
	if gone != 0 || err != nil {
		return r.Selection, err
	}
	return fmt.Sprintf("%swhere=%q", strings.TrimSuffix(r.Selection, record.WhereNotKept), expression), nil
}

// Selection is the function Selection for the index's log.
func (x *Index) Selection(r *record.ReplayStart) (string, error) { return Selection(x.log, r) }
