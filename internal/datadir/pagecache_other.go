//go:build !linux

package datadir

// DropFromPageCache does nothing: only Linux takes such advice.
func DropFromPageCache(string, int64) {}
