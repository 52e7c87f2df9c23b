package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

const pathDefinitions = "/api/definitions"

// ImportDefinitions imports a file into the broker that runs on a data directory, or else into the directory.
func ImportDefinitions(ctx context.Context, dataDir string, options Options, data []byte, how definitions.Options) (report *definitions.Report, err error) {
	err = Use(ctx, dataDir, options, func(source Source) (err error) {
		c, runs := source.(*client)
		if !runs {
			report, err = stopped{dataDir, options}.importDefinitions(ctx, data, how)
			return err
		}
		flags := importFlags{strconv.FormatBool(how.SkipUnsupported), strconv.FormatBool(how.DryRun)}
		if c.remote {
			query := url.Values{"skip_unsupported": {flags.skipUnsupported}, "dry_run": {flags.dryRun}, "report": {"true"}}
			report = new(definitions.Report)
			return c.askPortForDefinitions(ctx, http.MethodPost, how.VHost, query, data, report)
		}
		query := importParameters(&how, &flags).encode().Encode()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+pathDefinitions+"?"+query, bytes.NewReader(data))
		if err != nil {
			return err
		}
		return exchange(c, request, func(r definitions.Report) error { report = &r; return nil })
	})
	return report, err
}

// ExportDefinitions returns the definitions of a data directory, or of one virtual host in it, as JSON.
func ExportDefinitions(ctx context.Context, dataDir string, options Options, vhost string) (text json.RawMessage, err error) {
	err = Use(ctx, dataDir, options, func(source Source) error {
		if c, runs := source.(*client); runs && c.remote {
			return c.askPortForDefinitions(ctx, http.MethodGet, vhost, nil, nil, &text)
		} else if runs {
			query := parameters{"vhost": &vhost, "version": &options.Version}.encode()
			return list(ctx, c, pathDefinitions, query, func(item json.RawMessage) error { text = item; return nil })
		}
		return stopped{dataDir, options}.inspect(ctx, func(in *recovery.Inspection) (err error) {
			text, err = export(ctx, inspected{in}, vhost, options.Version)
			return err
		})
	})
	return text, err
}

// askPortForDefinitions uses RabbitMQ's route, whose answer is plain JSON.
func (c *client) askPortForDefinitions(ctx context.Context, method, vhost string, query url.Values, body []byte, result any) error {
	target := c.base + pathDefinitions + "/" + url.PathEscape(vhost) + "?" + query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.send(request)
	if r, ok := errors.AsType[refusal](err); ok && r.status == http.StatusNotFound && vhost != "" {
		return fmt.Errorf("vhost %q %w", vhost, broker.ErrNotFound)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return brokenOff(ctx, err)
	}
	return nil
}

// NoteExport logs that the password hashes are given out, unless the export is of one virtual host, which has none.
func NoteExport(ctx context.Context, n *engine.Node, vhost, operator string) error {
	if vhost != "" {
		return nil
	}
	return n.Do(ctx, func(b *broker.Broker) error {
		b.NoteHashRead(broker.Any, record.Actor{Operator: operator})
		return nil
	})
}

func export(ctx context.Context, host definitions.Source, vhost, version string) (json.RawMessage, error) {
	f, err := definitions.Export(ctx, host, vhost, version)
	if err != nil {
		return nil, err
	}
	return json.Marshal(f)
}

// inspected is a host that can only be asked.
type inspected struct{ in *recovery.Inspection }

func (i inspected) Do(_ context.Context, f func(*broker.Broker) error) error {
	return f(broker.Inspect(i.in.State))
}

func (i inspected) Survey(_ context.Context, f func(*broker.Survey)) error {
	f(broker.Inspect(i.in.State).Survey(nil))
	return nil
}

func (i inspected) Payload(n record.Number) ([]byte, error) { return i.in.Log.Payload(uint64(n)) }

// importDefinitions starts a broker, which logs its start and its stop, only once a dry run has found something to change.
func (s stopped) importDefinitions(ctx context.Context, data []byte, how definitions.Options) (report *definitions.Report, err error) {
	dry, isNew := how, s.isNew()
	dry.DryRun = true
	// A file that says who the users are must not gain an administrator whose password everyone knows.
	s.options.noGuest = isNew && how.VHost == "" && definitions.HasUsers(data)
	run := func(host definitions.Host, how definitions.Options) (err error) {
		report, err = definitions.Import(ctx, host, data, how)
		return err
	}
	if isNew {
		err = s.withScratchNode(ctx, func(n *engine.Node) error { return run(n, dry) })
	} else {
		err = s.inspect(ctx, func(in *recovery.Inspection) error { return run(inspected{in}, dry) })
	}
	if err != nil || how.DryRun {
		return report, err
	}
	if !isNew && len(report.Changes) == 0 {
		report.Executed = true
		return report, nil
	}
	err = s.withNode(ctx, func(n *engine.Node) error { return run(n, how) })
	return report, err
}

type importFlags struct{ skipUnsupported, dryRun string }

func importParameters(how *definitions.Options, flags *importFlags) parameters {
	return parameters{"vhost": &how.VHost, "operator": &how.Operator, "skip_unsupported": &flags.skipUnsupported, "dry_run": &flags.dryRun}
}

func decodeImport(values url.Values) (how definitions.Options, err error) {
	var flags importFlags
	err = importParameters(&how, &flags).decode(values)
	how.SkipUnsupported, how.DryRun = flags.skipUnsupported == "true", flags.dryRun == "true"
	return how, err
}

type exportQuestion struct{ vhost, version string }

func decodeExport(values url.Values) (q exportQuestion, err error) {
	err = parameters{"vhost": &q.vhost, "version": &q.version}.decode(values)
	return q, err
}

// withDefinitions answers about definitions, whose files are larger than any other request, and passes on the rest.
func withDefinitions(n *engine.Node, rest http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", rest)
	mux.HandleFunc("GET "+pathDefinitions, func(w http.ResponseWriter, r *http.Request) {
		answer(served{Node: n}, decodeExport, func(ctx context.Context, _ Source, q exportQuestion, out *stream[json.RawMessage]) error {
			if err := NoteExport(ctx, n, q.vhost, operatorOf(r)); err != nil {
				return err
			}
			text, err := export(ctx, n, q.vhost, q.version)
			return out.sendResult(&text, err)
		})(w, r)
	})
	mux.HandleFunc("POST "+pathDefinitions, func(w http.ResponseWriter, r *http.Request) {
		answer(served{Node: n}, decodeImport, func(ctx context.Context, _ Source, how definitions.Options, out *stream[definitions.Report]) error {
			data, err := io.ReadAll(io.LimitReader(r.Body, definitions.MaxSize+1))
			if err != nil {
				return err
			}
			return out.sendResult(definitions.Import(ctx, n, data, how))
		})(w, r)
	})
	return mux
}
