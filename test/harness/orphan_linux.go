package harness

import "syscall"

// dieWithParent covers the exits that run no cleanup: a panic, a test timeout
// and a kill.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
