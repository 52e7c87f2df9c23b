package wire

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

func appendFrame(dst []byte, f Frame) []byte {
	return EndFrame(append(beginSized(dst, f.Type, f.Channel, len(f.Payload)), f.Payload...))
}

func bodyFrame(size int) []byte {
	return appendFrame(nil, Frame{FrameBody, 1, make([]byte, size)})
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func mustNext(t *testing.T, r *Reader) Frame {
	t.Helper()
	f, err := r.Next()
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestFramesSurviveAnySplitAndTimeouts(t *testing.T) {
	rnd := fieldtest.Seeded(t)
	noise := fieldtest.Bytes(rnd, 600<<10)
	for _, largestRead := range []int{40, 5000, 1 << 20} {
		var want []byte
		for range 200 {
			size := rnd.IntN(2000)
			if rnd.IntN(80) == 0 {
				size = rnd.IntN(len(noise))
			}
			want = appendFrame(want, Frame{byte(1 + rnd.IntN(3)), uint16(rnd.Uint32()), noise[len(noise)-size:]})
			if rnd.IntN(10) == 0 {
				want = AppendHeartbeat(want)
			}
		}
		src, reads := iotest.DataErrReader(bytes.NewReader(want)), 0
		r := NewReader(readFunc(func(p []byte) (int, error) {
			reads++
			if rnd.IntN(20) == 0 {
				return 0, os.ErrDeadlineExceeded
			}
			return io.ReadFull(src, p[:min(len(p), 1+rnd.IntN(largestRead))])
		}))
		r.SetFrameMax(1 << 20)

		var got []byte
		for len(got) < len(want) {
			buffered, before := r.Buffered(), reads
			f, err := r.Next()
			if buffered != (reads == before) {
				t.Fatalf("Buffered was %v, and Next read %d times", buffered, reads-before)
			}
			if err == nil {
				got = appendFrame(got, f)
			} else if !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("reads of up to %d bytes changed the frames", largestRead)
		}
	}
}

func TestReaderErrors(t *testing.T) {
	for name, c := range map[string]struct {
		stream string
		want   error
	}{
		"nothing":                 {"", io.EOF},
		"half a head":             {"\x01\x00", io.ErrUnexpectedEOF},
		"no end byte":             {"\x03\x00\x01\x00\x00\x00\x01a", io.ErrUnexpectedEOF},
		"wrong end byte":          {"\x03\x00\x01\x00\x00\x00\x01ab", ErrFrame},
		"unknown type":            {ProtocolHeader, ErrFrame},
		"claims 4 GiB":            {"\x03\x00\x01\xff\xff\xff\xff", ErrFrame},
		"payload of frame-max":    {string(bodyFrame(8192)), nil},
		"one byte over frame-max": {string(bodyFrame(8193)), ErrFrame},
	} {
		r := NewReader(strings.NewReader(c.stream))
		r.SetFrameMax(8192)
		if _, err := r.Next(); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestClaimedSizeCostsNoMemory(t *testing.T) {
	r := NewReader(strings.NewReader("\x03\x00\x01\x40\x00\x00\x00abc"))
	r.SetFrameMax(0)
	if _, err := r.Next(); !errors.Is(err, io.ErrUnexpectedEOF) || len(r.buf) != minBuffer {
		t.Fatalf("got %v with a buffer of %d bytes", err, len(r.buf))
	}
}

func TestBufferFollowsTheLoad(t *testing.T) {
	var src bytes.Buffer
	r := NewReader(&src)
	send := func(rounds int, frame []byte, frames, wantBuffer int) {
		t.Helper()
		for range rounds {
			src.Write(bytes.Repeat(frame, frames))
			for range frames {
				mustNext(t, r)
			}
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) || len(r.buf) != wantBuffer {
			t.Fatalf("got %v with a buffer of %d bytes, want %d", err, len(r.buf), wantBuffer)
		}
	}
	send(100, bodyFrame(100), 1, minBuffer)
	send(1, bodyFrame(1000), 2000, maxBuffer)
	send(1, AppendHeartbeat(nil), 1, minBuffer)
	send(1, bodyFrame(1000), 2000, maxBuffer)
	send(10*shrinkAfter, bodyFrame(10), 1, minBuffer)
}

func TestContentIsCutToFrameMax(t *testing.T) {
	const frameMax, room = 4096, 4096 - FrameOverhead
	raw := field.AppendProperties(nil, &field.Properties{Present: field.HasType, Type: "t"})
	for size, wantFrames := range map[int]int{0: 0, 1: 1, room: 1, room + 1: 2, 3 * room: 3} {
		want := fieldtest.Bytes(fieldtest.Seeded(t), size)
		r := NewReader(bytes.NewReader(AppendContent(nil, 9, frameMax, raw, want)))
		r.SetFrameMax(room)
		bodySize, gotRaw, err := ParseContentHeader(mustNext(t, r).Payload)
		if err != nil || bodySize != uint64(size) || !bytes.Equal(gotRaw, raw) {
			t.Fatalf("%d bytes: header says %d, % x, %v", size, bodySize, gotRaw, err)
		}
		var got []byte
		for range wantFrames {
			got = append(got, mustNext(t, r).Payload...)
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes: got %d in %d frames, then %v", size, len(got), wantFrames, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(AppendHeartbeat(AppendContent(AppendMethod(nil, 1, &BasicPublish{}), 1, 16, []byte{0, 0}, make([]byte, 20))), uint32(4096))
	f.Add(bodyFrame(5000), uint32(0))
	f.Fuzz(func(t *testing.T, stream []byte, frameMax uint32) {
		r := NewReader(iotest.HalfReader(bytes.NewReader(stream)))
		r.SetFrameMax(frameMax)
		var got []byte
		frame, err := r.Next()
		for ; err == nil; frame, err = r.Next() {
			got = appendFrame(got, frame)
		}
		if !bytes.HasPrefix(stream, got) || errors.Is(err, io.EOF) != (len(got) == len(stream)) {
			t.Fatalf("read % x, then %v", got, err)
		}
		if len(r.buf) > max(minBuffer, 2*len(stream)) {
			t.Fatalf("%d bytes grew the buffer to %d", len(stream), len(r.buf))
		}
	})
}

func TestBadContentHeadersAreRefused(t *testing.T) {
	const size = "\x00\x00\x00\x00\x00\x00\x00\x01"
	for _, payload := range []string{"", "\x00\x3c\x00\x00" + size, "\x00\x32\x00\x00" + size + "\x00\x00"} {
		if _, _, err := ParseContentHeader([]byte(payload)); err == nil {
			t.Errorf("%q was accepted", payload)
		}
	}
}

func FuzzParseContentHeader(f *testing.F) {
	f.Add([]byte("\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x04\x00\x10\x00\x02"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if _, raw, err := ParseContentHeader(payload); err == nil && !bytes.Equal(raw, payload[contentHeaderSize:]) {
			t.Fatalf("properties are % x", raw)
		}
	})
}
