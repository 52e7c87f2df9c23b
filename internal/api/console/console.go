// Package console serves the web console. Its files are the same for everyone and need no login: all that it shows
// comes from the HTTP API. To add a page, add a module to static/js/pages, and list it in main.js and frame.js.
//
// Invariant: the browser runs only these files, and talks only to this broker.
package console

import (
	"embed"
	"io/fs"
	"net/http"
	"strings"
)

//go:embed static
var static embed.FS

// policy is the Content-Security-Policy. Its Trusted Types rules make the browser refuse to turn any string into
// markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Mount adds a route for each of the console's files, with its page at /.
func Mount(routes *http.ServeMux) {
	// Walking embedded files cannot fail.
	_ = fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, _ error) error {
		if name == "static/index.html" {
			routes.Handle("GET /{$}", file(name))
		} else if !entry.IsDir() {
			routes.Handle("GET "+strings.TrimPrefix(name, "static"), file(name))
		}
		return nil
	})
}

func file(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		// After an upgrade, the browser must not mix cached modules with new ones.
		w.Header().Set("Cache-Control", "no-cache")
		http.ServeFileFS(w, r, static, name)
	}
}
