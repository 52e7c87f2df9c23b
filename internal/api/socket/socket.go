// Package socket creates and dials the admin socket: the Unix socket in a data directory through which the command
// line reaches a running broker. Package api defines the requests that it carries.
//
// Invariant: only the broker's own user can connect. The socket has no login, so its file mode is the only protection.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	// stagingDirName is a directory that only the broker's user may enter. The socket is created there, so that nobody
	// can connect before its mode is set.
	stagingDirName = "admin.new"
	// maxAddress is the longest path that fits a socket's address on every system.
	maxAddress = 103
)

// Listen creates the socket of a data directory, and returns the function that removes it. The caller holds the
// directory's lock, so an existing socket is stale and is replaced.
func Listen(dataDir string, logger *slog.Logger) (_ net.Listener, remove func() error, _ error) {
	if err := removeFallback(dataDir); err != nil {
		return nil, nil, err
	}
	l, err := listen(dataDir)
	if err == nil {
		return l, func() error { return os.RemoveAll(filepath.Join(dataDir, datadir.SocketName)) }, nil
	}
	l, dir, fallbackErr := listenFallback(dataDir)
	if fallbackErr != nil {
		return nil, nil, fmt.Errorf("in the data directory: %w; and outside it: %w", err, fallbackErr)
	}
	logger.Info("cannot create the admin socket in the data directory, so it is in another directory", "directory", dir, "why", err)
	return l, func() error { return removeFallback(dataDir) }, nil
}

func listen(dataDir string) (*net.UnixListener, error) {
	staging := filepath.Join(dataDir, stagingDirName)
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	l, err := listenIn(staging)
	if err != nil {
		return nil, err
	}
	made := filepath.Join(staging, datadir.SocketName)
	if err = os.Chmod(made, 0o600); err == nil {
		err = os.Rename(made, filepath.Join(dataDir, datadir.SocketName))
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func listenIn(dir string) (*net.UnixListener, error) {
	address, release, err := socketAddress(dir)
	if err != nil {
		return nil, err
	}
	defer release()
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
	if err == nil {
		l.SetUnlinkOnClose(false)
	}
	return l, err
}

// Dial connects to the broker that runs on a data directory.
func Dial(ctx context.Context, dataDir string) (net.Conn, error) {
	dir, err := fallbackDir(dataDir)
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = dataDir, nil
	}
	if err != nil {
		return nil, err
	}
	address, release, err := socketAddress(dir)
	if err != nil {
		return nil, err
	}
	defer release()
	return new(net.Dialer).DialContext(ctx, "unix", address)
}

// socketAddress returns an address for the socket in dir, however long its
// path is. It is valid until release.
func socketAddress(dir string) (address string, release func(), err error) {
	// An address that begins with @ is not a path.
	if address = filepath.Join(dir, datadir.SocketName); len(address) <= maxAddress && address[0] != '@' {
		return address, func() {}, nil
	}
	short, release, err := shortPath(dir)
	return filepath.Join(short, datadir.SocketName), release, err
}
