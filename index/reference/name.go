package reference

import "github.com/spoormq/spoor/internal/record"

// GivesName reports whether a record is a definition without a payload: one that later
// records may name, and that a repair can take along without bringing a secret back.
func GivesName(body []byte) bool {
	r, _ := record.Decode(body)
	_, defines := r.(record.Definition)
	_, payload := record.PayloadHash(r)
	return defines && !payload
}
