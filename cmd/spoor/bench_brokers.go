package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/process"
)

const benchPeerHelp = `The peer is the broker to compare with. --peer names a program that starts it, such
as bench/rabbitmq.sh in Spoor's source. It is called as PROGRAM DIR PORT 0, and must
exec the broker in the foreground, with its data in DIR and the guest login on
127.0.0.1:PORT. The 0 asks for no management port.`

const benchValkeyHelp = `--valkey adds a Valkey, whose streams and consumer groups take the place of queues.
It names a program such as bench/valkey.sh, which is called as PROGRAM DIR PORT.`

// benchBrokers is the flags that say which brokers to measure, and where.
type benchBrokers struct {
	cmd           *cobra.Command
	dir           string
	port          int
	peer          bench.Target
	peerCommand   string
	peerPort      int
	peerTypes     []string
	valkeyCommand string
	valkeyPort    int
	// serve is the subcommand that runs Spoor, with any extra flags.
	serve []string
}

// addFlags adds the peer's flags only if it is given queue types to measure by default.
func (b *benchBrokers) addFlags(cmd *cobra.Command, peerTypes ...string) {
	b.cmd, b.serve = cmd, []string{"serve"}
	flags := cmd.Flags()
	flags.StringVar(&b.dir, "dir", ".", "a directory on the disk to measure, for the brokers' temporary data")
	flags.IntVar(&b.port, "port", 5682, "the loopback port for the Spoor that is started")
	if b.peerPort = 5683; peerTypes == nil {
		return
	}
	b.addPeerFlags(peerTypes...)
	flags.StringSliceVar(&b.peerTypes, "peer-queue-types", peerTypes, "the peer's queue types to measure")
}

func (b *benchBrokers) addPeerFlags(peerTypes ...string) {
	b.peerTypes = peerTypes
	b.cmd.Long += "\n\n" + benchPeerHelp
	b.cmd.Flags().StringVar(&b.peerCommand, "peer", "", "the `PROGRAM` that runs the peer; see above")
	b.cmd.Flags().IntVar(&b.peerPort, "peer-port", b.peerPort, "the loopback port for the peer that is started")
}

func (b *benchBrokers) addValkeyFlags() {
	b.cmd.Long += "\n\n" + benchValkeyHelp
	b.cmd.Flags().StringVar(&b.valkeyCommand, "valkey", "", "the `PROGRAM` that runs Valkey; see above")
	b.cmd.Flags().IntVar(&b.valkeyPort, "valkey-port", 5684, "the loopback port for the Valkey that is started")
}

// contenders returns Spoor first, then the peer's queue types if there is a peer, and then any Valkey.
func (b *benchBrokers) contenders() ([]compare.Contender, error) {
	contenders, err := b.amqpContenders()
	if err != nil || b.valkeyCommand == "" {
		return contenders, err
	}
	if b.valkeyPort < 1 || b.valkeyPort > 65535 {
		return nil, errors.New("--valkey-port must be from 1 to 65535")
	}
	valkey, err := process.Valkey(b.dir, b.valkeyPort, b.valkeyCommand)
	if err != nil {
		return nil, fmt.Errorf("--valkey takes a program that runs Valkey: %w", err)
	}
	return append(contenders, compare.Contender{Name: "Valkey", Launcher: valkey}), nil
}

func (b *benchBrokers) amqpContenders() ([]compare.Contender, error) {
	if min(b.port, b.peerPort) < 1 || max(b.port, b.peerPort) > 65535 {
		return nil, errors.New("--port and --peer-port must be from 1 to 65535")
	}
	if b.cmd.Flags().Changed("data") {
		return nil, errors.New("the brokers start on empty data, so --data does not apply; choose their disk with --dir")
	}
	if info, err := os.Stat(b.dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("--dir %q is not a directory; name one on the disk to measure", b.dir)
	}
	spoor, err := process.Spoor(b.dir, b.port, b.serve...)
	if err != nil {
		return nil, err
	}
	contenders := []compare.Contender{{Name: "Spoor", QueueType: "quorum", Launcher: spoor}}

	peer := compare.Contender{Target: b.peer}
	switch {
	case b.peer.URL != "" && b.peerCommand != "":
		return nil, errors.New("give --peer or --peer-url, not both")
	case b.peer.URL == "" && b.peer.PID != 0:
		return nil, errors.New("--peer-pid goes with --peer-url")
	case b.peer.URL != "":
		if err := b.peer.Validate(); err != nil {
			return nil, err
		}
	case b.peerCommand != "":
		if peer.Launcher, err = process.Peer(b.dir, b.peerPort, b.peerCommand); err != nil {
			return nil, fmt.Errorf("--peer takes a program that runs the peer: %w", err)
		}
	default:
		return contenders, nil
	}
	for _, queueType := range b.peerTypes {
		peer.Name, peer.QueueType = "peer "+queueType, queueType
		contenders = append(contenders, peer)
	}
	return contenders, nil
}
