package replica

import (
	"context"
	"fmt"
	"log/slog"
)

// quiet gives Raft's commentary to the debug level, since it speaks in ids and
// repeats itself. Package cluster says what an operator needs.
type quiet struct{ logger *slog.Logger }

func (q quiet) Infof(format string, v ...any) {
	if q.logger.Enabled(context.Background(), slog.LevelDebug) {
		q.logger.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}

func (quiet) Debug(...any)                       {}
func (quiet) Debugf(string, ...any)              {}
func (q quiet) Info(v ...any)                    { q.Infof("%s", fmt.Sprint(v...)) }
func (q quiet) Warning(v ...any)                 { q.Info(v...) }
func (q quiet) Warningf(format string, v ...any) { q.Infof(format, v...) }
func (q quiet) Error(v ...any)                   { q.logger.Error("raft: " + fmt.Sprint(v...)) }
func (q quiet) Errorf(format string, v ...any)   { q.Error(fmt.Sprintf(format, v...)) }
func (q quiet) Fatal(v ...any)                   { q.Panic(v...) }
func (q quiet) Fatalf(format string, v ...any)   { q.Panicf(format, v...) }
func (quiet) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (q quiet) Panicf(format string, v ...any)   { q.Panic(fmt.Sprintf(format, v...)) }
