//go:build !linux && !darwin

package backup

import "errors"

func exchange(string, string) error { return errors.ErrUnsupported }
