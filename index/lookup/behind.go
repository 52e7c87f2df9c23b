package lookup

// Behind returns how many of the kept records no summary covers. A query reads them all.
func (x *Index) Behind() uint64 {
	covered := x.log.Kept().Base
	if runs := x.summaries(); len(runs) > 0 {
		covered = max(covered, runs[len(runs)-1].end.Record)
	}
	return x.log.End().Record - covered
}
