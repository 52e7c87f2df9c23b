//go:build unix

package process

import "syscall"

// Suspend freezes the process.
func (p *Broker) Suspend() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Suspend.
func (p *Broker) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }
