package api

import (
	"context"
	"errors"
	"reflect"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/replay"
)

// Unparked says what became of a queue's parked messages.
type Unparked struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	// Returned are Ready again, and Left are still parked, since the queue is full.
	Returned uint64 `json:"returned"`
	Left     uint64 `json:"left"`
	// Damaged are still parked too, since their payloads cannot be read.
	Damaged uint64 `json:"damaged,omitempty"`
}

// errLeftParked follows the report of an unparking that found its queue full.
var errLeftParked = errors.New("the queue is full, so some messages are still parked; try again once it has room")

var errLeftDamaged = errors.New("messages with damaged payloads were skipped; they return by themselves after a repair, and spoor verify tells how to repair them or give them up")

func (e errand) unpark(ctx context.Context, n changer) error {
	u := broker.Unparking{VHost: e.Filter.VHost, Queue: e.Filter.Queue, By: e.by()}
	if u.VHost == "" || u.Queue == "" || !reflect.DeepEqual(e.Filter, replay.Filter{VHost: u.VHost, Queue: u.Queue}) {
		return errors.New("unpark takes a filter with a vhost and a queue, and nothing else")
	}
	for !u.Done {
		if err := n.Do(ctx, func(b *broker.Broker) error { return b.Unpark(&u) }); err != nil {
			return err
		}
	}
	err := e.tell(Report{Unparked: &Unparked{VHost: u.VHost, Queue: u.Queue, Returned: u.Returned, Left: u.Left, Damaged: u.Damaged}})
	if err == nil && u.Left > 0 {
		return errLeftParked
	}
	if err == nil && u.Damaged > 0 {
		return errLeftDamaged
	}
	return err
}
