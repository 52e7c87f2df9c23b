package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/replay"
)

// How many bytes of a body the text output shows.
const (
	maxTextShown   = 64 << 10
	maxBinaryShown = 512
)

// A bodyForm is the flag that asks for only the body.
type bodyForm string

const (
	exactBody    bodyForm = "--body"
	unpackedBody bodyForm = "--unpacked"
	decodedBody  bodyForm = "--decoded"
)

func showCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show (ID | --message-id X | --correlation-id X)",
		Short: "Show a message's properties and body, without touching its queue",
		Long: `Show a message as it was published, whether it is Ready, Unacked or no longer in any
queue. This does not affect queues: nothing is delivered or marked redelivered.
A compressed body is shown unpacked, and one in MessagePack, CBOR or Protobuf as JSON.
Protobuf needs its schema: see spoor schema add. For a dead letter, it also shows the
latest cause and source queue, and the headers that the broker adds for a consumer.`,
		Example: `  spoor show --message-id order-7
  spoor show 17 --body > order.json`,
	}
	selector := selectorFlags(cmd)
	bodyOnly := cmd.Flags().Bool("body", false, "write only the body: its exact bytes, or escaped text on a terminal")
	unpacked := cmd.Flags().Bool("unpacked", false, "like --body, but unpack a compressed body")
	decoded := cmd.Flags().Bool("decoded", false, "like --unpacked, but write MessagePack, CBOR or Protobuf as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		form := ifElse(*decoded, decodedBody, ifElse(*unpacked, unpackedBody, ifElse(*bodyOnly, exactBody, "")))
		if form != "" && g.json {
			return usagef("%s and --json cannot be used together; choose one", form)
		}
		terminal := isTerminal(cmd.OutOrStdout())
		return ignoreClosedPipe(g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
			if form != "" {
				return writeBody(ctx, out, source, *selector, form, terminal)
			}
			lines, gap := newJSONLines(out), ""
			return source.Contents(ctx, *selector, func(c replay.Content) error {
				if g.json {
					return lines.write(contentJSON(c))
				}
				fmt.Fprint(out, gap)
				gap = "\n"
				return printContent(out, &c)
			})
		}))
	}
	return cmd
}

// contentJSON gives the body as a string if it is UTF-8, as consume --json does, and a decoded body as a JSON value.
func contentJSON(c replay.Content) any {
	var text, unpacked *string
	if c.Gone == "" && utf8.Valid(c.Body) {
		text, c.Body = new(string(c.Body)), nil
	}
	if c.Unpacked != nil && utf8.Valid(c.Unpacked) {
		unpacked, c.Unpacked = new(string(c.Unpacked)), nil
	}
	decoded := json.RawMessage(c.Decoded)
	c.Decoded = ""
	return struct {
		replay.Content
		Text         *string         `json:"body,omitempty"`
		UnpackedText *string         `json:"unpacked,omitempty"`
		Value        json.RawMessage `json:"decoded,omitempty"`
	}{c, text, unpacked, decoded}
}

func writeBody(ctx context.Context, out io.Writer, source api.Source, s replay.Selector, form bodyForm, terminal bool) error {
	var only replay.Content
	err := source.Contents(ctx, s, func(c replay.Content) error {
		if only.Message != 0 {
			return fmt.Errorf("several messages have that id, first #%d and #%d; name one by its number", only.Message, c.Message)
		}
		only = c
		return nil
	})
	if form == decodedBody && only.Decoded != "" {
		only.Body = []byte(only.Decoded)
	} else if (form != exactBody || terminal) && only.Unpacked != nil {
		only.Body = only.Unpacked
	}
	switch {
	case err != nil:
	case form == decodedBody && only.UnreadDetail != "":
		err = fmt.Errorf("the %s body of message %d cannot be decoded: %s", codec.Format(only.Format).Title(), only.Message, only.UnreadDetail)
	case form != exactBody && only.Unread != "" && only.UnreadDetail == "":
		err = fmt.Errorf("the body of message %d is %s; --body writes it as it is", only.Message, replay.ExplainUnread(only.Unread))
	case only.Gone != "":
		err = fmt.Errorf("the body of message %d %s; spoor trace %[1]d still shows its history", only.Message, removalText(&only))
	case terminal:
		_, err = fmt.Fprintln(out, printableLines(string(only.Body)))
	default:
		_, err = out.Write(only.Body)
	}
	return err
}

func removalText(c *replay.Content) string {
	return ifElse(c.Gone == "erased", "has been erased", "has been removed by retention")
}

func printContent(out io.Writer, c *replay.Content) error {
	table := fields{{"Message", fmt.Sprintf("#%d, published %s", c.Message, localTime(c.Time))}}
	table.add("Vhost", ifElse(c.VHost == "/", "", c.VHost))
	table.add("Sent to", exchangeName(c.Exchange)+" with key "+quote(c.RoutingKey))
	table.add("message-id", c.MessageID)
	table.add("correlation-id", c.CorrelationID)
	table.add("content-type", c.ContentType)
	table.add("content-encoding", c.ContentEncoding)
	table.add("delivery-mode", ifElse(c.Persistent, "persistent", "transient"))
	table.add("priority", ifElse(c.Priority == 0, "", strconv.Itoa(int(c.Priority))))
	table.add("reply-to", c.ReplyTo)
	table.add("expiration", c.Expiration)
	table.add("timestamp", ifElse(c.Timestamp == 0, "", fmt.Sprintf("%d (%s)", c.Timestamp, time.Unix(c.Timestamp, 0).Format(time.DateTime))))
	table.add("type", c.Type)
	table.add("user-id", c.UserID)
	table.add("app-id", c.AppID)
	table.addHeaders("Header", c.Headers)
	if c.Cause != "" {
		table.add("Failed", c.Cause+ifElse(c.Source == "", "", " in queue "+quote(c.Source))+", "+localTime(c.FailedAt))
	}
	table.addHeaders("Added header", c.AddedHeaders)
	table.add("Body", plural(uint64(c.Size), "byte"))
	table.add("Unpacked", ifElse(c.Unpacked == nil, "", plural(uint64(len(c.Unpacked)), "byte")))
	table.add("Not unpacked", ifElse(c.Unread == "" || c.UnreadDetail != "", "", "it is "+replay.ExplainUnread(c.Unread)))
	table.add("Format", strings.TrimSpace(codec.Format(c.Format).Title()+" "+c.MessageType))
	table.add("Not decoded", c.UnreadDetail)
	table.add("Left out", ifElse(c.UnknownFields, "fields that the schema lacks; add a newer one with spoor schema add", ""))
	printTable(out, table)
	_, err := fmt.Fprint(out, formatBody(c))
	return err
}

func (f *fields) addHeaders(title string, object json.RawMessage) {
	var headers map[string]json.RawMessage
	_ = json.Unmarshal(object, &headers) // fails only if there are no headers
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		f.add(title, quote(name)+" = "+string(headers[name]))
	}
}

func formatBody(c *replay.Content) (text string) {
	body, limit, flag := c.Body, maxTextShown, exactBody
	if c.Decoded != "" {
		body, flag = []byte(c.Decoded), decodedBody
	} else if c.Unpacked != nil {
		body, flag = c.Unpacked, unpackedBody
	}
	var indented bytes.Buffer
	switch {
	case c.Gone != "":
		return "\nThe body, with the headers and other properties, " + removalText(c) + ".\n"
	case len(body) == 0:
		return ""
	case !utf8.Valid(body):
		limit = maxBinaryShown
		text = hex.Dump(body[:min(len(body), limit)])
	// Indenting what is deeply nested would multiply its size.
	case len(body) <= limit && bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) < 500 && json.Indent(&indented, body, "", "  ") == nil:
		text = printableLines(indented.String())
	default:
		text = printableLines(string(body[:min(len(body), limit)]))
	}
	if text = "\n" + strings.TrimSuffix(text, "\n") + "\n"; len(body) > limit {
		text += fmt.Sprintf("That is the first %s; spoor show %d %s writes them all.\n", plural(uint64(limit), "byte"), c.Message, flag)
	}
	return text
}
