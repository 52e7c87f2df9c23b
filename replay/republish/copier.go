package republish

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

// readEdit returns the edit of the job that record n started, or nil if it has none.
func readEdit(log *wal.Reader, n record.Number, job *record.ReplayStart) (*editor, error) {
	if !job.Edited() {
		return nil, nil
	}
	payload, err := log.Payload(uint64(n))
	var edit *message.Edit
	if err == nil {
		edit, err = message.ReadEdit(payload)
	}
	if err != nil {
		return nil, fmt.Errorf("the edit in record %d cannot be read: %w", n, err)
	}
	return &editor{Edit: edit, operator: job.By.Operator}, nil
}

// returnsTo returns the queue that a message moves back to: the one that holds it if it is parked, and otherwise the one that last
// dead-lettered it. That is "" if only its own headers can tell.
func returnsTo(log *wal.Reader, heldIn string, parked bool, overlay record.Number) (string, error) {
	switch {
	case parked:
		return heldIn, nil
	case overlay == 0:
		return "", nil
	}
	payload, err := log.Payload(uint64(overlay))
	if err != nil {
		return "", err
	}
	return message.LastDiedIn(payload)
}

// publishedInto reports whether the entry at a position has been as it was published from the start. Only then may its published
// x-death be followed. Any other entry may have lost an overlay to a salvage since a plan took it for the broker's own dead letter,
// which needs fewer rights.
func publishedInto(at record.Position, n record.Number, publish *record.Publish) bool {
	return at.EnqueuedBy() == n && publish.Restores.Overlay == 0
}

// undoImportedDeath makes a dead letter that was published with x-death what it was in the queue where it died, and returns that
// queue. It returns "" for any other message.
func undoImportedDeath(c *message.Content, p *field.Properties) string {
	header, _ := p.Headers.Get(message.DeathHeader)
	death, ok := message.ReadPublishedDeath(header)
	if !ok {
		return ""
	}
	if len(death.RoutingKeys) > 0 && max(len(death.Exchange), len(death.RoutingKeys[0])) <= field.MaxShortString {
		c.Exchange, c.RoutingKey = death.Exchange, death.RoutingKeys[0]
	}
	var kept field.Table
	for _, f := range p.Headers {
		if !isDeathHeader(f.Name) {
			kept = append(kept, f)
		}
	}
	p.Headers = kept
	return death.Queue
}

func isDeathHeader(name string) bool {
	return name == message.DeathHeader || strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}
