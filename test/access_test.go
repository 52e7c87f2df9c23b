package test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// addUser adds a user and grants it a virtual host: with full permissions, unless flags restrict them.
func (b *broker) addUser(name, vhost string, grantFlags ...string) login {
	b.t.Helper()
	as := login{name, "secret of " + name, vhost}
	b.MustRunWithInput(as.password+"\n", "user", "add", name, "--password-stdin")
	b.MustRun(append([]string{"user", "grant", name, "--vhost", vhost}, grantFlags...)...)
	return as
}

// requireLoginRefused uses a raw socket, since the libraries hide the reply code.
func (b *broker) requireLoginRefused(as login, code int, text string) {
	b.t.Helper()
	c := b.rawSocket()
	c.greet(plain(as))
	if code == amqp.NotAllowed {
		c.open(as.vhost, usualTuning())
	}
	c.requireClosed(code, text)
}

func TestVhostsAreSeparate(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		b.MustRun("vhost", "add", "shop")
		clerk := b.addUser("clerk", "shop")
		home, shop := b.channel(), b.connect(clerk).channel()
		home.boundQueue("jobs", "amq.fanout", "", nil)
		home.exchange("home only", "direct", nil)
		shop.boundQueue("jobs", "amq.fanout", "", nil)
		home.send("amq.fanout", "", message("at-home"))
		signed := message("in-shop")
		signed.UserId = "clerk"
		shop.send("amq.fanout", "", signed)

		home = interrupt(home)
		require.ElementsMatch(t, []harness.Queue{{Vhost: "/", Name: "jobs", Ready: 1}, {Vhost: "shop", Name: "jobs", Ready: 1}}, b.State().Queues)
		shop = b.connect(clerk).channel()
		require.False(t, shop.conn.hasExchange("home only"))
		require.Equal(t, "clerk", shop.take("jobs", "in-shop").UserId)
		home.requireHolds("jobs", "at-home")
		requireReply(t, inspecting("missing")(shop), 404, "no queue 'missing' in vhost 'shop'")
		e := b.requireLogged("in-shop", "publish")
		require.Equal(t, "clerk shop", e.User+" "+e.Vhost)
	})
}

func TestRefusedLogins(t *testing.T) {
	b := start(t)
	const refused = "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN"
	b.requireLoginRefused(login{"guest", "wrong", "/"}, 403, refused)
	b.requireLoginRefused(login{"guest", "", "/"}, 403, refused)
	b.requireLoginRefused(login{"nobody", "guest", "/"}, 403, refused)
	b.requireLoginRefused(login{"guest", "guest", "missing"}, 530, "NOT_ALLOWED - vhost missing not found")
	b.MustRun("vhost", "add", "shop")
	clerk := b.addUser("clerk", "shop")
	clerk.vhost = "/"
	b.requireLoginRefused(clerk, 530, "access to vhost '/' refused for user 'clerk'")
}

func TestUserLifecycleOnARunningBroker(t *testing.T) {
	b := start(t)
	old := b.addUser("clerk", "/")
	b.connect(old).close()
	require.Contains(t, b.MustRun("user", "list"), "clerk")

	clerk := login{"clerk", "a new secret", "/"}
	b.MustRunWithInput(clerk.password, "user", "password", "clerk", "--password-stdin")
	b.requireLoginRefused(old, 403, "") // though it was good a moment ago
	b.Crash()
	b.requireLoginRefused(old, 403, "")
	ch := b.connect(clerk).channel()
	ch.queue("jobs", nil)

	b.MustRun("user", "revoke", "clerk", "--vhost", "/")
	b.requireLoginRefused(clerk, 530, "")
	require.Error(t, getting("jobs")(ch), "a revoke reaches open connections")

	b.MustRun("user", "grant", "clerk", "--vhost", "/")
	conn := b.connect(clerk)
	b.MustRun("user", "delete", "clerk")
	conn.requireForcedClose()
	b.requireLoginRefused(clerk, 403, "")
	b.Crash()
	b.requireLoginRefused(clerk, 403, "")
	require.NotContains(t, b.MustRun("user", "list"), "clerk")

	b.MustRunWithInput(clerk.password, "user", "add", "clerk", "--password-stdin")
	b.requireLoginRefused(clerk, 530, "") // a namesake inherits no grant
}

func TestUsersAndVhostsOnAStoppedBroker(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "held", "ready")
	ch.take("jobs", "held")
	b.Kill()
	b.MustRun("vhost", "add", "shop")
	clerk := b.addUser("clerk", "shop")
	b.MustRun("user", "delete", "guest")
	b.MustRun("user", "grant", "clerk", "--vhost", "/")
	require.Contains(t, b.MustRun("vhost", "list"), "shop")

	b.Start()
	b.connect(clerk).channel().queue("till", nil)
	b.requireLoginRefused(guest, 403, "")
	clerk.vhost = "/"
	b.connect(clerk).channel().requireHolds("jobs", "held* ready")
}

func TestDeletingAVhostDeletesItsContents(t *testing.T) {
	b := start(t)
	b.MustRun("vhost", "add", "shop")
	clerk := b.addUser("clerk", "shop")
	home, shop := b.channel(), b.connect(clerk).channel()
	shop.exchange("orders", "direct", nil)
	shop.queue("till", nil)
	shop.fill("till", "held", "ready")
	shop.take("till", "held")
	b.MustRun("vhost", "delete", "shop")
	shop.conn.requireForcedClose()
	home.sync()

	b.Crash()
	require.NotContains(t, b.MustRun("vhost", "list"), "shop")
	require.Empty(t, b.State().Queues)
	b.MustRun("vhost", "add", "shop")
	b.requireLoginRefused(clerk, 530, "refused for user 'clerk'")
	b.MustRun("user", "grant", "clerk", "--vhost", "shop")
	require.False(t, b.connect(clerk).hasExchange("orders"))
	b.requireLogged("held", "deliver")
}

func TestPermissions(t *testing.T) {
	b := start(t)
	clerk := b.addUser("clerk", "/", "--configure", "^c", "--write", "^.w", "--read", "^..r")
	idler := b.addUser("idler", "/", "--configure", "", "--write", "", "--read", "")
	// Each name spells out what the clerk may do with it.
	owner := b.channel()
	for _, name := range []string{"cwr", "-wr", "c-r", "cw-"} {
		owner.queue(name, nil)
		owner.exchange(name, "fanout", nil)
	}
	b.Crash()

	ch := b.connect(clerk).channel()
	ch.queue("c--", nil)
	ch.exchange("c--", "fanout", nil)
	ch.inspect("-wr")
	ch.must(binding("cw-", "", "c-r", nil)(ch))
	ch.must(linking("cw-", "c-r")(ch))
	ch.must(linking("cwr", "-wr")(ch))
	ch.must(binding("cwr", "", "cwr", nil)(ch))
	ch.send("-wr", "", message("a"))
	ch.requireHolds("cwr", "a")
	ch.must(purging("c-r")(ch))
	ch.must(deleting("c--", false, false)(ch))

	b.requireRefusals(clerk, []mistake{
		{"declare queue", declaring("-wr", nil), 403, "configure access to Q(-wr) refused for user 'clerk'"},
		{"delete queue", deleting("-wr", false, false), 403, "configure access to Q(-wr)"},
		{"declare exchange", declaringExchange("-wr", "fanout", nil), 403, "configure access to X(-wr)"},
		{"delete exchange", deletingExchange("-wr", false), 403, "configure access to X(-wr)"},
		{"publish", publishing("c-r", message("a")), 403, "write access to X(c-r)"},
		{"publish by the default exchange", publishing("", message("a")), 403, "write access to X(amq.default)"},
		{"get", getting("cw-"), 403, "read access to Q(cw-)"},
		{"consume", consuming("cw-", nil), 403, "read access to Q(cw-)"},
		{"purge", purging("cw-"), 403, "read access to Q(cw-)"},
		{"bind to queue", binding("c-r", "", "cwr", nil), 403, "write access to Q(c-r)"},
		{"bind from exchange", binding("cwr", "", "cw-", nil), 403, "read access to X(cw-)"},
		{"unbind from queue", unbinding("c-r", "cwr"), 403, "write access to Q(c-r)"},
		{"link to exchange", linking("c-r", "cwr"), 403, "write access to X(c-r)"},
		{"link from exchange", linking("cwr", "cw-"), 403, "read access to X(cw-)"},
		{"dead-letter exchange", declaring("cwr2", amqp.Table{"x-dead-letter-exchange": "c-r"}), 403, "write access to X(c-r)"},
		{"dead letters of an unreadable queue", declaring("cw-2", amqp.Table{"x-dead-letter-exchange": "cwr"}), 403, "read access to Q(cw-2)"},
		{"alternate exchange", declaringExchange("cwr2", "direct", amqp.Table{"alternate-exchange": "c-r"}), 403, "write access to X(c-r)"},
		{"another's user-id", publishing("cwr", amqp.Publishing{UserId: "guest"}), 406, "authenticated user was 'clerk'"},
	})
	b.requireRefusals(idler, []mistake{{"an empty pattern grants nothing", getting("cwr"), 403, "read access to Q(cwr)"}})
}

func TestPasswordsAreNeverStoredOrShown(t *testing.T) {
	b := start(t)
	clerk := b.addUser("clerk", "/")
	b.connect(clerk).close()
	mistyped := login{"clerk", "a mistyped password", "/"}
	b.requireLoginRefused(mistyped, 403, "")
	b.Stop()

	texts := b.files("")
	texts["spoor log"] = b.MustRun("log", "--json")
	texts["spoor user list"] = b.MustRun("user", "list", "--json")
	texts["stderr"] = b.Stderr()
	for name, text := range texts {
		for _, password := range []string{clerk.password, mistyped.password} {
			require.False(t, strings.Contains(text, password), "%s has %q", name, password)
		}
	}
	require.Contains(t, texts["spoor log"], "clerk")
}

func TestAdministrationMistakes(t *testing.T) {
	b := start(t)
	for cause, args := range map[string][]string{
		"guest":   {"user", "add", "guest", "--password-stdin"},
		"nobody":  {"user", "password", "nobody", "--password-stdin"},
		"no one":  {"user", "grant", "no one", "--vhost", "/"},
		"nowhere": {"user", "grant", "guest", "--vhost", "nowhere"},
		"(open":   {"user", "grant", "guest", "--vhost", "/", "--read", "(open"},
		"missing": {"vhost", "delete", "missing"},
	} {
		r := b.Spawn("secret\n", args...).Wait()
		require.NotZero(t, r.Status, "spoor %q", args)
		require.Contains(t, r.Stderr, cause, "spoor %q", args)
	}
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.requireHolds("jobs", "")
}
