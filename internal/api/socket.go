package api

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	// nurseryName is a directory that only the broker's user may enter. The
	// socket is made there, so that nobody connects before it has its mode.
	nurseryName = "admin.new"
	// maxAddress is the longest path that fits a socket's address on every system.
	maxAddress = 103
)

func listen(dataDir string) (*net.UnixListener, error) {
	nursery := filepath.Join(dataDir, nurseryName)
	if err := errors.Join(os.RemoveAll(nursery), os.Mkdir(nursery, 0o700)); err != nil {
		return nil, err
	}
	defer os.RemoveAll(nursery)
	l, err := listenIn(nursery)
	if err != nil {
		return nil, err
	}
	made := filepath.Join(nursery, datadir.SocketName)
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

func dial(ctx context.Context, dataDir string) (net.Conn, error) {
	dir, err := socketDirElsewhere(dataDir)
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
