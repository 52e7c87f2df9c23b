//go:build !linux && !darwin

package backup

import "errors"

func swapDirs(string, string) error { return errors.ErrUnsupported }
