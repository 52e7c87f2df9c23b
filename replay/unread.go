package replay

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The reasons why a message is [Unread].
const (
	// UnreadTooLarge means that its body unpacks to over 16 MiB, is compressed more than four times, or is
	// beyond the limits for decoding.
	UnreadTooLarge = "too_large"
	// UnreadCorrupt means that its body is not what its content-encoding says, or is cut short.
	UnreadCorrupt = "corrupt"
	// UnreadDamaged means that its payload is damaged on the disk.
	UnreadDamaged = "damaged"
	// UnreadUnknownEncoding means that Spoor cannot decode its content-encoding.
	UnreadUnknownEncoding = "unknown_encoding"
	// UnreadNotJSON means that the expression asked for body, and the body is not JSON.
	UnreadNotJSON = "not_json"
	// UnreadMalformed means that its body is not the MessagePack, CBOR or Protobuf type that it should be.
	UnreadMalformed = "malformed"
	// UnreadNoSchema means that its body is Protobuf, and no schema gives its type.
	UnreadNoSchema = "no_schema"
	// UnreadUnknownFields means that its body has Protobuf fields that its schema lacks, which the expression may have asked for.
	UnreadUnknownFields = "unknown_fields"
	// UnreadExpressionFailed means that the expression ended in an error, as when it compares a missing field.
	UnreadExpressionFailed = "expression_failed"
)

// unreadListed is how many messages an Unread names.
const unreadListed = 10

// Unread counts the messages whose payloads are kept, but for which [Filter.Where] could not be evaluated. The result leaves them
// out.
type Unread struct {
	Count uint64 `json:"count"`
	// Reasons has the same count by reason, such as [UnreadCorrupt].
	Reasons map[string]uint64 `json:"reasons"`
	// Messages are the numbers of the first ten.
	Messages []uint64 `json:"messages"`
}

// CountUnread makes a query with this filter store its count in u when it returns.
func (f *Filter) CountUnread(u *Unread) { f.unread = u }

// add copies Reasons, so that earlier copies of u do not change.
func (u *Unread) add(message uint64, reason string) {
	reasons := map[string]uint64{}
	maps.Copy(reasons, u.Reasons)
	reasons[reason]++
	if u.Count, u.Reasons = u.Count+1, reasons; u.Count <= unreadListed {
		u.Messages = append(u.Messages, message)
	}
}

// ExplainUnread says in words what a reason such as [UnreadCorrupt] means.
func ExplainUnread(reason string) string {
	return cmp.Or(map[string]string{
		UnreadTooLarge:         fmt.Sprintf("over %d MiB when unpacked", maxUnpacked>>20),
		UnreadCorrupt:          "not valid compressed data",
		UnreadDamaged:          "damaged on the disk",
		UnreadUnknownEncoding:  "in an unknown encoding",
		UnreadNotJSON:          "not JSON",
		UnreadMalformed:        "not valid MessagePack, CBOR or Protobuf",
		UnreadNoSchema:         "Protobuf with no schema; see spoor schema add",
		UnreadUnknownFields:    "Protobuf with fields that the schema lacks",
		UnreadExpressionFailed: "on which the expression failed",
	}[reason], reason)
}

// String returns a text such as "3 bodies could not be read (2 not JSON, 1 in an unknown encoding): #17 #20 #24".
func (u Unread) String() string {
	var reasons, numbers []string
	for _, reason := range slices.Sorted(maps.Keys(u.Reasons)) {
		reasons = append(reasons, fmt.Sprintf("%d %s", u.Reasons[reason], ExplainUnread(reason)))
	}
	for _, n := range u.Messages {
		numbers = append(numbers, fmt.Sprintf("#%d", n))
	}
	if u.Count > uint64(len(numbers)) {
		numbers = append(numbers, "and more")
	}
	if u.Count > 0 && u.Reasons[UnreadExpressionFailed] == u.Count {
		// Their bodies may be valid, or may not even have been read.
		return fmt.Sprintf("the expression failed on %d %s: %s", u.Count, choose(u.Count == 1, "message", "messages"), strings.Join(numbers, " "))
	}
	return fmt.Sprintf("%d %s could not be read (%s): %s", u.Count, choose(u.Count == 1, "body", "bodies"), strings.Join(reasons, ", "), strings.Join(numbers, " "))
}
