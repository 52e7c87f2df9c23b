package replay

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/expr-lang/expr"
	"github.com/stretchr/testify/require"
)

// parseWhole is the reference: all of a body, as encoding/json reads it.
func parseWhole(body []byte) (v any, isJSON bool) {
	if body = bytes.TrimPrefix(body, utf8Mark); !json.Valid(body) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	_ = decoder.Decode(&v) // it is valid
	return exactNumbers(v), true
}

func exactNumbers(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for name := range v {
			v[name] = exactNumbers(v[name])
		}
	case []any:
		for i := range v {
			v[i] = exactNumbers(v[i])
		}
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return int(whole)
		}
		if !strings.ContainsAny(string(v), ".eE") {
			return string(v)
		}
		f, _ := v.Float64()
		return f
	}
	return v
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) value(depth int) string {
	space := g.pick("", "", "", " ", "\n\t\r")
	if kind := g.IntN(5); depth > 0 && (kind < 3 || depth == 3 && g.IntN(3) > 0) {
		parts := make([]string, g.IntN(6))
		for i := range parts {
			if parts[i] = g.value(depth - 1); kind > 0 {
				name := g.pick("a", "a", "b", "b", "A", `\u0061`, "a.b", "", "*", "é", `\u00e9`, "\xff", `\ud800`, `\ufffd`, "0")
				parts[i] = space + `"` + name + `"` + space + ":" + parts[i]
			}
		}
		return space + choose(kind > 0, "{", "[") + strings.Join(parts, ",") + choose(kind > 0, "}", "]") + space
	}
	return space + g.pick("null", "true", "false", "0", "-0", "1", "1", "-1", "1.0", "1e0", "2.5", "1E400", "-1e-400", "9007199254740993",
		"9223372036854775807", "9223372036854775808", "-9223372036854775809", `""`, `"x"`, `"x"`, `"\u0078"`, `"\"\\\/\b\n"`, `"}]"`,
		`"\ud83d\ude00"`, `"\ud83d\u0078"`, `"\ude00\ud83d"`, `"\ud83d\ud83d\ude00"`, "\"\xc3\"", "\"\xed\xa0\x80x\"", `"\u0000"`)
}

func (g generator) body() []byte {
	text := g.value(3)
	at := g.IntN(len(text))
	switch g.IntN(16) {
	case 0:
		text = text[:at]
	case 1:
		text = text[:at] + text[at+1:]
	case 2:
		text = text[:at] + g.pick(",", ":", `"`, `\`, "0", "-", ".", "e", "}", "]", "{", "\x00", "\n", "\xff") + text[at:]
	case 3:
		text += g.pick("1", "{}", ",", "}", "\x00", " x")
	case 4:
		text = "\ufeff" + text
	}
	return []byte(text)
}

func (g generator) path() string {
	path := "body"
	for range g.IntN(4) {
		path += g.pick(".a", "?.a", "?.a", ".b", "?.b", "?.b", ".A", `["a"]`, `?.["a.b"]`, `[""]`, `["*"]`, "?.é", `?.["\ufffd"]`, `["0"]`,
			"[0]", "?.[-1]", `[lower("A")]`, "[:1]")
		if g.IntN(12) == 0 {
			path = "(" + path + ")"
		}
	}
	return path
}

func (g generator) expression() string {
	form := g.pick("P == 1", "P == -1", `P == "x"`, "P == nil", "P != nil", "nil == P", "P > 0", "0 < P < 2", "(P ?? 0) >= 1", "P == P",
		"len(P) > 1", `"a" in P`, "P in [1, true]", "any(P, # == 1)", "any(P, .a == P)", `type(P) == "map"`, "(P ?: false) == true",
		`toJSON(P) contains "x"`, `string(P) contains "9223372036854775808"`, "(let v = P; v?.b == 1)", "P.a() == 1", "len(keys(P)) == 2",
		`(text not contains "}]" && P == 1)`, `(P == nil ? text contains "x" : P == 1)`)
	for strings.Contains(form, "P") {
		form = strings.Replace(form, "P", g.path(), 1)
	}
	if g.IntN(3) == 0 {
		return form + g.pick(" && ", " || ") + g.expression()
	}
	return form
}

func TestSelectedFieldsGiveTheResultsOfTheWholeBody(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(16, 1))}
	outcomes := map[string]int{}
	for range 1000 {
		where := g.expression()
		c, err := compile(t.Context(), where, nil)
		if err != nil {
			continue
		}
		reference, err := expr.Compile(where, expr.Env(variables{}), expr.AsBool())
		require.NoError(t, err)
		for range 40 {
			body := g.body()
			whole, isJSON := parseWhole(body)
			result, wantErr := expr.Run(reference, &variables{Body: whole, Text: string(body)})
			c.content.Body = body
			got := c.run(1)
			about := fmt.Sprintf("%s on %q", where, body)
			require.NoError(t, got.err, about)
			require.Equal(t, result == true, got.matches, about)
			require.Equal(t, cause(wantErr), cause(got.failure), about)
			// Falling back on text makes such a body count as read.
			if !got.matches && !strings.Contains(where, "text") {
				require.Equal(t, !isJSON && len(body) > 0, got.unread == UnreadNotJSON, about)
			}
			outcomes[fmt.Sprint(got.matches, got.unread, c.usage.body.uses == 0)]++
		}
	}
	require.Len(t, outcomes, 8)
	for outcome, n := range outcomes {
		require.Greater(t, n, 200, outcome)
	}
}

// cause returns an expression's error without its position.
func cause(err error) string {
	text, _, _ := strings.Cut(fmt.Sprint(err), " (1:")
	return text
}

func TestBodiesParseAsWithEncodingJSON(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(16, 2))}
	var bodies [][]byte
	for range 20_000 {
		bodies = append(bodies, g.body())
	}
	for _, depth := range []int{9999, 10_000, 1 << 20} {
		bodies = append(bodies, []byte(`{"a":`+strings.Repeat("[", depth)+strings.Repeat("]", depth)+"}"))
	}
	var p bodyParser
	for _, body := range bodies {
		want, wantJSON := parseWhole(body)
		got, isJSON := p.parse(body, wholeValue)
		require.Equal(t, wantJSON, isJSON, "%.200q", body)
		require.Equal(t, want, got, "%.200q", body)
		_, isJSON = p.parse(body, &selection{})
		require.Equal(t, wantJSON, isJSON, "%.200q", body)
	}
}

func TestFieldsThatAreNotNamedAreNotBuilt(t *testing.T) {
	c, err := compile(t.Context(), `body != nil && body?.customer.id == 7`, nil)
	require.NoError(t, err)
	c.content.Body = []byte(`{"items":[` + strings.Repeat(`{"sku":"a","n":2.5},`, 1000) + `{}],"customer":{"name":"Ann","id":7}}`)
	require.Less(t, testing.AllocsPerRun(10, func() { require.True(t, c.run(1).matches) }), 30.0)
}

func TestAWorkerGivesBackABodyThatIsLargeOnceUnpacked(t *testing.T) {
	for _, size := range []int{batchBytes / 2, 2 * batchBytes} {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		fmt.Fprintf(w, `{"n":1,"pad":%q}`, strings.Repeat("x", size))
		require.NoError(t, w.Close())
		for _, where := range []string{"body.n == 1", `text contains "pad"`, `$env["body"].n == 1`} {
			c, err := compile(t.Context(), where, nil)
			require.NoError(t, err)
			worker := c.forWorker()
			c.content.Body, worker.content.Body = packed.Bytes(), packed.Bytes()
			require.True(t, c.run(1).matches, where)
			worker.budget.empty()
			v := worker.run(1)
			require.Equal(t, size < batchBytes, v.matches, where)
			require.Equal(t, size > batchBytes, v.err != nil, where)
			require.Less(t, len(worker.body.unpacked), batchBytes, where)
		}
	}
}

func TestAWorkersStepsAddUpAsIfSpentInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 3))
	inOrder, added := balance{steps: maxSteps}, balance{steps: maxSteps}
	for range 10_000 {
		var worker balance
		worker.empty()
		for range 1 + random.IntN(2) {
			size := random.IntN(1 << random.IntN(23))
			worker.earn(size)
			inOrder.earn(size)
			spent := random.IntN(worker.steps + 1)
			worker.steps, inOrder.steps = worker.steps-spent, inOrder.steps-spent
		}
		added.add(worker)
		require.Equal(t, inOrder.steps, added.steps)
		inOrder.steps -= random.IntN(inOrder.steps + 1)
		added.steps = inOrder.steps
	}
}
