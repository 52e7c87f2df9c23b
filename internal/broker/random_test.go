package broker

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/spoormq/spoor/index"
)

// The lines of a random script. {a|b} is one of its choices, and N a new id.
var (
	randomQueue = "queue {a|b|c} {||||transient|exclusive|auto-delete|x-queue-type=quorum} {||x-message-ttl={0|5|50}} " +
		"{|x-dead-letter-exchange={|x|y} {|x-dead-letter-routing-key={a|b|c}}} {||x-max-length={0|1|3} {|x-overflow={reject-publish|reject-publish-dlx}}} " +
		"{||x-max-priority=2} {||x-delivery-limit=1} {|||x-delayed-retry-type=all x-delayed-retry-min=10} {|||x-single-active-consumer} " +
		"{|||x-message-deduplication} {|||x-deduplication-window=20} {|||||x-expires=200} {||||x-consumer-timeout=100}"
	randomExchange = "exchange {x|y} {||transient|auto-delete} {||alternate-exchange={x|y}} " +
		"{type=direct|type=fanout|type=topic|type=x-delayed-message x-delayed-type=fanout|type=x-message-deduplication x-cache-size=2}"
	randomPublish = "publish {N|N,N,N|same} {||exchange={x|y}} key={a|b|c|s} {||transient} {||priority={1|9}} {|||expiration={0|20}} " +
		"{||x-delay={1|30}} {||x-deduplication-header={1|2|3}} {|mandatory} {||||size=3000000}"
	randomLines = []string{
		"queue {c|s} x-queue-type=stream {|x-max-age=1s|x-max-length-bytes=10}", "consume {c|s} as=cN x-stream-offset={first|last|2|1s}",
		randomQueue, randomQueue, randomExchange, randomPublish, randomPublish, randomPublish, randomPublish, randomPublish,
		"bind {a|b|c} exchange={x|y} key={a|b|#}", "{unbind a|bind-exchange x|bind-exchange y} exchange={x|y} key={a|#}",
		"{purge|delete|get|get|get|get} {a|b|c} {||auto}", "consume {a|b|c} as=cN {|||auto} {||x-priority=1}",
		"ack {0 multiple|0 multiple|1|2}", "nack {0 multiple|0 multiple|1} {requeue|requeue|}",
		"{recover|qos 1|qos 2 global|confirms|transactions|commit|commit|rollback|close|lose|credit}",
		"queue c x-queue-type=quorum {|x-message-ttl=50} {|x-dead-letter-exchange=x} {|x-message-deduplication}", "{fail c times=21|fail c times=21|unpark c}",
		"wait {1|10|100}", "{cold|warm|supply|supply}", "{wait 1|wait 1|wait 1|wait 1|checkpoint|crash|restart|delete-exchange {x|y}}",
	}
	innermostChoice = regexp.MustCompile(`\{[^{}]*\}`)
)

func randomLine(rng *rand.Rand) string {
	text := randomLines[rng.IntN(len(randomLines))] + " client={1|1|2} channel={1|1|2}"
	for strings.Contains(text, "{") {
		text = innermostChoice.ReplaceAllStringFunc(text, func(group string) string {
			choices := strings.Split(group[1:len(group)-1], "|")
			return choices[rng.IntN(len(choices))]
		})
	}
	for strings.Contains(text, "N") {
		text = strings.Replace(text, "N", fmt.Sprint(rng.Uint32()), 1)
	}
	return text
}

// Whatever clients do, each record fits the fold, the broker's own counts agree
// with the index, and the log alone gives the same state entry by entry.
func TestRandomScriptsKeepTheInvariants(t *testing.T) {
	for range 15 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
			for i := range 600 {
				text := randomLine(rng)
				r.run(text)
				if problem := r.brokenInvariant(); problem != "" {
					t.Fatalf("after line %d, %q: %s\n%s", i, text, problem, r.show())
				}
			}
			rebuilt := r.fold(t.TempDir())
			r.check(index.Compare(r.state, rebuilt))
			r.check(rebuilt.Close())
		})
	}
}

func (r *rig) brokenInvariant() string {
	b := r.broker
	if len(b.queues) != len(r.state.Queues()) {
		return "the broker and the index have different queues"
	}
	for _, c := range b.consumers {
		held := 0
		for e := range r.state.Unacked(c.channel.number, 0) {
			if e.Consumer == c.number {
				held++
			}
		}
		if held != c.unacked {
			return fmt.Sprintf("consumer %s counts %d deliveries and holds %d", c.tag, c.unacked, held)
		}
		ch, q := c.channel, c.queue
		room := ch.connection.credit > 0 && (c.autoAck || (c.prefetch == 0 || held < c.prefetch) && (ch.shared == 0 || ch.unacked < ch.shared))
		if _, unread := first(q.indexed.Ready(c.next)); room && !q.singleActive && unread {
			return fmt.Sprintf("consumer %s has room while %s has messages", c.tag, q)
		}
	}
	for _, q := range b.queues {
		counts := q.indexed.Counts()
		if counts.PendingDeadLetters > 0 && len(b.Wanted()) == 0 && q.due.at == 0 {
			return fmt.Sprintf("nothing will move the dead letters of %s", q)
		}
		if e, ok := first(q.indexed.Expiring()); ok && (q.due.at == 0 || q.due.at > max(e.Deadline, b.now+1)) {
			return fmt.Sprintf("nothing will expire the messages of %s on time", q)
		}
	}
	return ""
}
