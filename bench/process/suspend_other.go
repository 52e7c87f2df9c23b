//go:build !unix

package process

import "errors"

// Suspend needs Unix.
func (p *Broker) Suspend() error { return errors.ErrUnsupported }

// Resume needs Unix.
func (p *Broker) Resume() error { return errors.ErrUnsupported }
