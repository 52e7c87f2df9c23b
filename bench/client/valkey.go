package client

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ValkeyScheme begins the URL of a Valkey.
const ValkeyScheme = "valkey"

// IsValkey reports whether a broker's URL names a Valkey.
func IsValkey(brokerURL string) bool {
	return strings.HasPrefix(strings.ToLower(brokerURL), ValkeyScheme+":")
}

const valkeyBuffer = 256 << 10

// Valkey is a connection that speaks RESP2. One goroutine may read while another writes.
type Valkey struct {
	*Stream
	replies *bufio.Reader
	large   []byte // a string that does not fit the reader's buffer
}

// A ValkeyError is an error reply.
type ValkeyError string

func (e ValkeyError) Error() string { return fmt.Sprintf("the broker answered %q", string(e)) }

// DialValkey connects, and waits until the server answers. The connection is closed when ctx ends.
func DialValkey(ctx context.Context, brokerURL string, timeout time.Duration) (*Valkey, error) {
	u, err := ParseURL(brokerURL)
	if err != nil {
		return nil, err
	}
	stream, err := dialStream(ctx, u, timeout)
	if err != nil {
		return nil, err
	}
	c := &Valkey{Stream: stream, replies: bufio.NewReaderSize(stream, valkeyBuffer)}
	if _, err := c.Do("PING"); err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

// AppendCommand appends the first words of a command that has the given number of further ones.
func AppendCommand(out []byte, further int, words ...string) []byte {
	out = appendLength(out, '*', len(words)+further)
	for _, word := range words {
		out = AppendWord(out, word)
	}
	return out
}

// AppendWord appends one word of a command.
func AppendWord[W string | []byte](out []byte, word W) []byte {
	return EndWord(append(BeginWord(out, len(word)), word...))
}

// BeginWord appends the beginning of a word. The caller appends size bytes, and calls EndWord.
func BeginWord(out []byte, size int) []byte { return appendLength(out, '$', size) }

// EndWord appends the end of a word.
func EndWord(out []byte) []byte { return append(out, '\r', '\n') }

func appendLength(out []byte, kind byte, n int) []byte {
	return EndWord(strconv.AppendInt(append(out, kind), int64(n), 10))
}

// Do sends a command and returns its reply: a string, an int, a slice of replies, or nil.
func (c *Valkey) Do(words ...string) (any, error) {
	if err := c.Socket.SetDeadline(time.Now().Add(c.Timeout)); err != nil {
		return nil, err
	}
	if err := c.Write(AppendCommand(nil, 0, words...)); err != nil {
		return nil, err
	}
	reply, err := c.readAny()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", words[0], err)
	}
	return reply, c.Socket.SetDeadline(time.Time{})
}

func (c *Valkey) readAny() (any, error) {
	kind, err := c.replies.Peek(1)
	if err != nil {
		return nil, fmt.Errorf("reading from the broker: %w", err)
	}
	switch kind[0] {
	case ':':
		return c.ReadInteger()
	case '$':
		s, err := c.ReadString()
		return string(s), err
	case '*':
		var items []any
		n, err := c.ReadArray()
		for ; n > 0 && err == nil; n-- {
			var item any
			item, err = c.readAny()
			items = append(items, item)
		}
		return items, err
	}
	status, err := c.readLine('+')
	return string(status), err
}

// Buffered reports whether some of the next reply has been read already.
func (c *Valkey) Buffered() bool { return c.replies.Buffered() > 0 }

// ReadStatus reads a reply such as OK.
func (c *Valkey) ReadStatus() error {
	_, err := c.readLine('+')
	return err
}

// ReadInteger reads a reply that is a number.
func (c *Valkey) ReadInteger() (int, error) { return c.readNumber(':') }

// ReadArray reads the length of an array, whose items follow. A null has a negative length.
func (c *Valkey) ReadArray() (int, error) { return c.readNumber('*') }

// ReadString reads a reply that is a string or a null. It is valid until the next read.
func (c *Valkey) ReadString() (s []byte, err error) {
	size, err := c.readNumber('$')
	switch {
	case err != nil || size < 0:
		return nil, err
	case size > maxBody:
		return nil, fmt.Errorf("the broker sent a string of %d bytes, which is larger than any that it was sent", size)
	case size+2 <= valkeyBuffer:
		s, err = c.replies.Peek(size + 2)
		_, _ = c.replies.Discard(len(s)) // it cannot fail for bytes that are buffered
	default:
		c.large = slices.Grow(c.large[:0], size+2)
		s = c.large[:size+2]
		_, err = io.ReadFull(c.replies, s)
	}
	if err != nil {
		return nil, fmt.Errorf("reading from the broker: %w", err)
	}
	return s[:size], nil
}

func (c *Valkey) readNumber(kind byte) (int, error) {
	line, err := c.readLine(kind)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(line))
}

// readLine returns the first line of a reply of the given kind, without the kind and the line's end.
func (c *Valkey) readLine(kind byte) ([]byte, error) {
	line, err := c.replies.ReadSlice('\n')
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading from the broker: %w", err)
	case len(line) >= 3 && line[0] == kind:
		return line[1 : len(line)-2], nil
	case len(line) >= 3 && line[0] == '-':
		return nil, ValkeyError(line[1 : len(line)-2])
	}
	return nil, fmt.Errorf("the broker sent %.40q where a reply that begins with %c belongs", line, kind)
}

// Close closes the connection, which has no close handshake.
func (c *Valkey) Close() { c.Abort() }
