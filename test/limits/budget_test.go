//go:build limits

package limits

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

// narrowDialer makes sockets with small buffers, so that what a crowd sends, or does not read, is buffered by the broker and not by the kernel.
var narrowDialer = net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
	return errors.Join(raw.Control(func(fd uintptr) {
		err = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<10),
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 16<<10),
			syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400))
	}), err)
}}

// An entrance is where a crowd connects, with TLS unless secure is nil.
type entrance struct {
	address string
	secure  *tls.Config
}

func (e entrance) dial(r *rig) (*client, error) {
	raw, err := narrowDialer.Dial("tcp", e.address)
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { raw.Close() })
	socket := raw
	if e.secure != nil {
		socket = tls.Client(raw, e.secure)
	}
	c := &client{socket, wire.NewReader(socket)}
	if err = c.greet("guest", "guest", nil); err == nil {
		err = exchange[*wire.ChannelOpenOk](c, on(0, &wire.ConnectionTuneOk{}, &wire.ConnectionOpen{VHost: "/"}), on(1, &wire.ChannelOpen{}))
	}
	if err != nil {
		raw.Close()
	}
	return c, err
}

// fill opens the given number of connections or, if the broker rejects some, a few less than it allows.
func (e entrance) fill(r *rig, most int) (crowd []*client) {
	var mu sync.Mutex
	var refused atomic.Bool
	var all errgroup.Group
	all.SetLimit(32)
	for i := 0; i < most && !refused.Load(); i++ {
		all.Go(func() error {
			c, err := e.dial(r)
			if got, _ := errors.AsType[refusal](err); got.code == wire.NotAllowed && strings.Contains(got.text, "connection refused") {
				refused.Store(true)
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			crowd = append(crowd, c)
			return err
		})
	}
	require.NoError(r.t, all.Wait())
	if refused.Load() {
		const spare = 8
		for _, c := range crowd[:spare] {
			require.NoError(r.t, exchange[*wire.ConnectionCloseOk](c, on(0, &wire.ConnectionClose{})))
			c.Close()
		}
		crowd = crowd[spare:]
	}
	r.t.Logf("%d connections", len(crowd))
	return crowd
}

func plainly(r *rig) entrance {
	r.Start()
	return entrance{address: r.AMQP}
}

func overTLS(r *rig) entrance {
	// A cluster's certificate will do.
	files := harness.NewCluster(r.t, 1).Nodes[0].Flags()
	value := func(flag string) string { return files[slices.Index(files, flag)+1] }
	r.Start("--amqps", "127.0.0.1:0", "--tls-cert", value("--cluster-cert"), "--tls-key", value("--cluster-key"))
	address := regexp.MustCompile(`amqps=(\S+)`).FindStringSubmatch(r.Stderr())[1]
	return entrance{address, &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: true}}
}

func atTheLeader(r *rig) entrance {
	r.StartCluster()
	return entrance{address: r.AMQP}
}

func throughAFollower(r *rig) entrance {
	r.StartCluster()
	return entrance{address: r.cluster.Follower().AMQP}
}

func together(crowd []*client, f func(i int, c *client) error) error {
	var all errgroup.Group
	for i, c := range crowd {
		all.Go(func() error { return f(i, c) })
	}
	return all.Wait()
}

// incompressible is a message for the queue "large".
func incompressible(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.Read(body)
	return wire.AppendContent(on(1, &wire.BasicPublish{RoutingKey: "large"}), 1, frameMax, persistent, body)
}

func publishAtOnce(enter func(*rig) entrance, publishers, size int) func(*rig, scale) {
	return func(r *rig, s scale) {
		e := enter(r)
		r.client(&wire.QueueDeclare{Queue: "large", Durable: true})
		crowd, large := e.fill(r, s.of(publishers)), incompressible(size)
		require.Len(r.t, crowd, s.of(publishers))
		require.NoError(r.t, together(crowd, func(_ int, c *client) error {
			return exchange[*wire.BasicAck](c, on(1, &wire.ConfirmSelect{}), large)
		}))
		r.awaitReady("large", len(crowd))
	}
}

var (
	_ = define("PublishersAtOnce", publishAtOnce(plainly, 2500, 500<<10))
	_ = define("PublishersAtOnceInACluster", publishAtOnce(atTheLeader, 2500, 500<<10))
	_ = define("LargestMessagesInACluster", publishAtOnce(throughAFollower, 40, maxBody))
)

// A stall is something that a client begins and does not finish.
type stall func(r *rig, crowd []*client)

// stallIn sends all but the last byte, as far as the broker reads them.
func stallIn(frames ...[]byte) stall {
	return func(_ *rig, crowd []*client) {
		_ = together(crowd, func(i int, c *client) error {
			_ = c.SetDeadline(time.Now().Add(3 * time.Second))
			own := frames[i%len(frames)]
			_, err := c.Write(own[:len(own)-1])
			return err
		})
	}
}

var (
	inFrames   = stallIn(on(1, &wire.QueueDeclare{Arguments: voids(120 << 10)}), message("", "", voids(120<<10), 0))
	inMessages = stallIn(message("", "", nil, 3<<10), message("", "", nil, 60<<10), message("", "", nil, 500<<10), message("", "", nil, maxBody),
		message("", "", voids(120<<10), 1))
)

// notReading has each client's queue filled with large messages, or with many small ones, before it consumes.
func notReading(r *rig, crowd []*client) {
	exchanges := []string{"amq.fanout", "amq.direct"}
	require.NoError(r.t, together(crowd, func(i int, c *client) error {
		return c.do(on(1, &wire.QueueDeclare{Exclusive: true}, &wire.QueueBind{Exchange: exchanges[i%2], RoutingKey: "all"}))
	}))
	publisher := r.client()
	require.NoError(r.t, publisher.each(8, func(int) []byte { return message(exchanges[0], "all", nil, 400<<10) }))
	require.NoError(r.t, publisher.each(1500, func(int) []byte { return message(exchanges[1], "all", nil, 200) }))
	require.NoError(r.t, together(crowd, func(_ int, c *client) error { return c.send(on(1, &wire.BasicConsume{NoAck: true})) }))
}

// unlessRefused has each client send frames that the broker may refuse with a text.
func unlessRefused(text string, frames []byte) stall {
	return func(r *rig, crowd []*client) {
		require.NoError(r.t, together(crowd, func(_ int, c *client) error {
			err := c.do(frames)
			if got, _ := errors.AsType[refusal](err); strings.Contains(got.text, text) {
				return nil
			}
			return err
		}))
	}
}

var inTransactions = unlessRefused("transaction", slices.Concat(on(1, &wire.TxSelect{}), message("", "", nil, 200<<10)))

func withChannels(r *rig, crowd []*client) {
	var frames []byte
	for id := range uint16(30) {
		frames = append(frames, on(id+2, &wire.ChannelOpen{})...)
	}
	unlessRefused("channel", frames)(r, crowd)
}

// stalled fills the broker with connections, of which an equal number does each of the stalls.
func stalled(enter func(*rig) entrance, stalls ...stall) func(*rig, scale) {
	return func(r *rig, s scale) {
		crowd := enter(r).fill(r, s.of(16384))
		for i, stall := range stalls {
			stall(r, crowd[i*len(crowd)/len(stalls):(i+1)*len(crowd)/len(stalls)])
		}
		// This is past the first evictions.
		time.Sleep(7 * time.Second / time.Duration(s))
		r.t.Logf("the budget counts %.0f MiB; stacks take %.0f MiB and the heap %.0f MiB", r.metric("spoor_memory_used_bytes")/(1<<20),
			r.metric("go_memstats_stack_inuse_bytes")/(1<<20), r.metric("go_memstats_heap_alloc_bytes")/(1<<20))
		require.NoError(r.t, r.newcomer())
		c := r.client(&wire.QueueDeclare{Queue: "large"})
		for _, size := range []int{10 << 10, 500 << 10} {
			require.NoError(r.t, exchange[*wire.BasicGetOk](c, incompressible(size), on(1, &wire.BasicGet{Queue: "large", NoAck: true})))
			require.NoError(r.t, c.do())
		}
		require.NoError(r.t, c.do(on(1, &wire.TxSelect{}), incompressible(2<<10), on(1, &wire.TxCommit{})))
	}
}

var (
	// Those that must finish something come first, since they would wait behind the others.
	everyStall = []stall{notReading, inTransactions, withChannels, inFrames, inMessages}

	_ = define("StalledIdle", stalled(plainly))
	_ = define("StalledInFrames", stalled(plainly, inFrames))
	_ = define("StalledInMessages", stalled(plainly, inMessages))
	_ = define("StalledNotReading", stalled(plainly, notReading))
	_ = define("StalledInTransactions", stalled(plainly, inTransactions))
	_ = define("StalledWithChannels", stalled(plainly, withChannels))
	_ = define("StalledOverTLS", stalled(overTLS, everyStall...))
	_ = define("StalledThroughAFollower", stalled(throughAFollower, everyStall...))
)

// The topology is nearly full and has a message in each queue, and then the largest messages pass.
var _ = define("StalledBesideAFullTopology", func(r *rig, s scale) {
	stalled(func(r *rig) entrance {
		e := plainly(r)
		c := r.client()
		require.NoError(r.t, c.each(s.of(20_000), func(i int) []byte {
			name := fmt.Sprint("q", i)
			return append(on(1, &wire.QueueDeclare{Queue: name, Durable: true, NoWait: true}), numbered("", name, i)...)
		}))
		return e
	}, everyStall...)(r, s)
	require.NoError(r.t, exchange[*wire.BasicGetOk](r.client(), incompressible(s.of(maxBody)), on(1, &wire.BasicGet{Queue: "large", NoAck: true})))
})

var _ = define("StalledHTTPRequests", func(r *rig, s scale) {
	r.Start()
	const login = "Host: spoor\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
	var manyLines strings.Builder
	for i := range 8000 {
		fmt.Fprintf(&manyLines, "%x:\r\n", i)
	}
	withBody := func(route string, size int) []byte {
		return append(fmt.Appendf(nil, "%s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n", route, login, size), bytes.Repeat([]byte(" "), size)...)
	}
	var crowd []*client
	for range s.of(2000) {
		socket, err := narrowDialer.Dial("tcp", r.HTTP)
		require.NoError(r.t, err)
		defer socket.Close()
		crowd = append(crowd, &client{Conn: socket})
	}
	small := withBody("PUT /api/queues/%2F/q", 1<<20)
	stallIn(small, small, small, withBody("POST /api/exchanges/%2F/amq.direct/publish", 20<<20),
		[]byte("GET /api/overview HTTP/1.1\r\n"+login+manyLines.String()+"\r\n"))(r, crowd)

	request, err := http.NewRequest(http.MethodPut, "http://guest:guest@"+r.HTTP+"/api/queues/%2F/new", strings.NewReader(`{"durable":true}`))
	require.NoError(r.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	require.Equal(r.t, http.StatusCreated, response.StatusCode)
})

// More clients wait for a leader than there are login slots, and each must be told that there is none.
var _ = define("CrowdWithoutALeader", func(r *rig, s scale) {
	r.StartCluster()
	r.stopBystander()
	last := r.cluster.Follower()
	for _, n := range r.cluster.Running() {
		if n != last {
			n.Kill()
		}
	}
	require.NoError(r.t, together(make([]*client, s.of(2000)), func(int, *client) error {
		_, err := entrance{address: last.AMQP}.dial(r)
		// A slow client may be dropped to protect the others.
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("it was not turned away: %w", err)
		}
		return nil
	}))
	_, err := entrance{address: last.AMQP}.dial(r)
	r.requireRefused(err, wire.ConnectionForced, "try again")
})
