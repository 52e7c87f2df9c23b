package engine

import (
	"log/slog"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// The default and the highest limit on a message's body, in bytes.
const (
	DefaultMaxMessageSize = 16 << 20
	HighestMaxMessageSize = 128 << 20
)

// Config says how to run an engine. Only DataDir must be given.
type Config struct {
	DataDir string
	Version string
	Logger  *slog.Logger
	Log     wal.Options
	// Memory is the process's budget. nil is no limit.
	Memory *memory.Budget
	// NoGuest leaves the user guest out of a new log.
	NoGuest bool
	// Progress is as in recovery.Options.
	Progress func(done, total uint64)
	// OnRecord is called for each record, under the engine's lock. The record is valid only during the call.
	OnRecord func(record.Record)
	// OnStep is called just before the engine's lock is released, whatever it was taken for.
	OnStep func(from time.Time, took time.Duration)
	// OnConfirm is called with the time that publishes waited for their confirms.
	OnConfirm func(latency time.Duration, publishes int)

	// The rest is for the simulation. Manual starts no background workers.
	Manual bool
	// StepBudget, if set, is for Broker.SetStepBudget.
	StepBudget int
	// Skew, if set, is added to the wall clock.
	Skew func() time.Duration
}

// Recovery returns the options for recovering the data directory.
func (c Config) Recovery() recovery.Options {
	log := c.Log
	log.Memory = c.Memory
	return recovery.Options{Log: log, Memory: c.Memory, Progress: c.Progress, Logger: c.Logger}
}
