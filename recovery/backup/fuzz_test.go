package backup

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// FuzzManifest reads its input as a manifest, with and without a right hash, and as a
// page. No name that passes may lead out of its directory.
func FuzzManifest(f *testing.F) {
	pieces := []piece{pieceOf([]byte("x"))}
	for _, seed := range []any{manifest{Summary: Summary{Block: 1}, Pages: pieces}, []file{{Name: "archive/1", Pieces: pieces}}} {
		data, _ := json.Marshal(seed)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var named []piece
		for _, stored := range [][]byte{data, fmt.Appendf(nil, `{"version":1,"sha256":%q,"backup":%s}`, pieceOf(data).SHA256, data)} {
			if m, err := decodeManifest(stored); err == nil {
				named = append(named, m.Pages...)
			}
		}
		files, _ := decodePage(data)
		for _, file := range files {
			if !strings.HasPrefix(filepath.Join("/log", file.Name), "/log/") || file.size() < 0 {
				t.Fatalf("%+v passed", file)
			}
			named = append(named, file.Pieces...)
		}
		for _, p := range named {
			if filepath.Dir(p.name()) != piecesFolder || p.Size < 1 || p.Size > maxObject {
				t.Fatalf("%+v passed", p)
			}
		}
		encoded, _ := json.Marshal(files)
		if again, err := decodePage(encoded); err != nil || !reflect.DeepEqual(again, files) {
			t.Fatalf("%+v came back as %+v, %v", files, again, err)
		}
	})
}
