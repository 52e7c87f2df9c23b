//go:build !linux

package wal

// DropFromPageCache does nothing: only Linux takes such advice.
func DropFromPageCache(string, int64) {}
