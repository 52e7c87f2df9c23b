//go:build !linux

package harness

import "syscall"

// dieWithParent has no counterpart outside Linux: there, only the test's
// cleanup ends a broker.
func dieWithParent() *syscall.SysProcAttr { return nil }
