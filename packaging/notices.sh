#!/usr/bin/env bash
# Prints the licences of the code linked into the binary for GOOS and GOARCH. Most must be distributed with it.
set -euo pipefail

{
  echo "Go $(go env GOROOT)"
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/spoor | sort -u
} | while read -r module dir; do
  mapfile -t texts < <(find "$dir" -maxdepth 2 -type f ! -name '*.go' | grep -iE '/(licen[cs]e|copying|notice|patents)[^/]*$|/licenses/' | sort)
  if ((${#texts[@]} == 0)); then
    echo "$module has no licence file in $dir" >&2
    exit 1
  fi
  printf '\n======== %s\n\n' "$module"
  cat "${texts[@]}"
done
