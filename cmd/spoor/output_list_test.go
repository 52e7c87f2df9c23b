package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func TestAListIsTheSameWhenFormattedInParallel(t *testing.T) {
	failure := errors.New("the query failed")
	query := func(visit func(replay.Event) error) error {
		for n := range uint64(20*batchItems + 7) {
			require.NoError(t, visit(replay.Event{Record: n, Type: replay.Publish, Message: n, MessageID: strings.Repeat("é\x1b", int(n%5))}))
		}
		return failure
	}
	for _, l := range []lister[replay.Event]{{g: &globals{}, printText: printEvent}, {g: &globals{json: true}}, {g: &globals{}, csv: true}} {
		var want, got bytes.Buffer
		l.out = bufio.NewWriter(&want)
		l.write = l.writerFor(l.out)
		require.ErrorIs(t, query(l.print), failure)
		require.NoError(t, l.out.Flush())

		l.out, l.listed = bufio.NewWriter(&got), false
		require.ErrorIs(t, l.printInParallel(query), failure)
		require.NoError(t, l.out.Flush())
		require.Greater(t, strings.Count(want.String(), "\n"), 20*batchItems)
		require.Equal(t, want.String(), got.String())
	}
}

func TestTheQuickFormattersAgreeWithThePlainOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 6))
	pieces := []string{"a", "~", "\x7f", "\x80", "\xff", "é", " ", `"`, ";", "=", "-", "＝", "0123456"}
	for range 20_000 {
		at := time.Unix(random.Int64N(1<<random.IntN(40)), random.Int64N(1e9))
		require.Equal(t, at.Local().Format(timeLayout), localTime(at))

		var s string
		for range random.IntN(8) {
			s += pieces[random.IntN(len(pieces))]
		}
		require.Equal(t, strings.ContainsFunc(s, func(r rune) bool { return r > '~' }), hasAboveTilde([]byte(s)), "%q", s)
		require.Equal(t, formula.ReplaceAllString(printable(s), "$1'$2"), escapeCell(s))
		var r row
		r.right(s, 7)
		r.left(s, 20)
		require.Equal(t, fmt.Sprintf("%7s  %-20s  ", s, s), string(r))
	}
}
