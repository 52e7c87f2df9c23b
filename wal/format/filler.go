package format

import "strings"

// Filler is what the last segment has after its last block: this text over and over, from the file's offset 0 on. It is not zeros,
// which is what a lost or corrupted sector most often reads as.
const Filler = "spoor:unwritten\n"

var fillerPage = strings.Repeat(Filler, 256)

// AppendFiller appends the filler between two offsets of a segment.
func AppendFiller(dst []byte, from, to int64) []byte {
	for from < to {
		rest := fillerPage[from%int64(len(Filler)):]
		rest = rest[:min(int64(len(rest)), to-from)]
		dst, from = append(dst, rest...), from+int64(len(rest))
	}
	return dst
}

// TrimFiller removes the filler from the end of data, which was read from a segment at the given offset. The result may lack a
// block's last bytes, if they happen to equal filler.
func TrimFiller(data []byte, offset int64) []byte {
	n := int64(len(data))
	for n > 0 && data[n-1] == Filler[(offset+n-1)%int64(len(Filler))] {
		n--
	}
	return data[:n]
}
