package replica

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger logs Raft's messages at the debug level, since they name nodes by id and repeat
// themselves. Package cluster logs what an operator needs.
type raftLogger struct{ logger *slog.Logger }

func (q raftLogger) Infof(format string, v ...any) {
	if q.logger.Enabled(context.Background(), slog.LevelDebug) {
		q.logger.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}

func (raftLogger) Debug(...any)                       {}
func (raftLogger) Debugf(string, ...any)              {}
func (q raftLogger) Info(v ...any)                    { q.Infof("%s", fmt.Sprint(v...)) }
func (q raftLogger) Warning(v ...any)                 { q.Info(v...) }
func (q raftLogger) Warningf(format string, v ...any) { q.Infof(format, v...) }
func (q raftLogger) Error(v ...any)                   { q.logger.Error("raft: " + fmt.Sprint(v...)) }
func (q raftLogger) Errorf(format string, v ...any)   { q.Error(fmt.Sprintf(format, v...)) }
func (q raftLogger) Fatal(v ...any)                   { q.Panic(v...) }
func (q raftLogger) Fatalf(format string, v ...any)   { q.Panicf(format, v...) }
func (raftLogger) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (q raftLogger) Panicf(format string, v ...any)   { q.Panic(fmt.Sprintf(format, v...)) }
