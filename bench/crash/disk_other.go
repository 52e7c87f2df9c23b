//go:build !linux

package crash

import "errors"

var errNeedsLinux = errors.New("power cuts need Linux; run this in a virtual machine")

func canCutPower() error             { return errNeedsLinux }
func (*disk) cut() error             { return errNeedsLinux }
func (*disk) sync() error            { return errNeedsLinux }
func (*disk) hasRoom() (bool, error) { return false, errNeedsLinux }
func (*disk) unmount() error         { return nil }
