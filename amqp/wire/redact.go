package wire

import "strings"

// RedactReply returns a broker's reply text as it may be kept for good: without the value of a
// message's property, which no erasure could remove from there.
func RedactReply(text string) string {
	if before, _, found := strings.Cut(text, "user_id property set to '"); found {
		return before + "user_id property is not the authenticated user"
	}
	return text
}
