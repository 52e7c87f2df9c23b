package record

// The log formats. Each adds to the one before; docs/format.md lists the additions.
const (
	// Format1 is that of a log with no Format record.
	Format1 = 1
	Format2 = 2
	// NewestFormat is the highest format that this version reads.
	NewestFormat = Format2
)

// Format allows the records after it to use what a format has added. A cluster's
// leader writes it only once every member can read that.
type Format struct {
	standalone
	Version  uint32
	Replaces Number
}

// Ends implements Ending.
func (r *Format) Ends() Number { return r.Replaces }

func (r *Format) fields(c *codec) {
	number(c, &r.Version)
	number(c, &r.Replaces)
}
