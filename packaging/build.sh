#!/usr/bin/env bash
# Fills dist/ for make dist. The same commit and the same Go give the same bytes.
#
# usage: build.sh VERSION NFPM OS-ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=$1 nfpm=$2
shift 2
if [[ ! $version =~ ^[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]]; then
  echo "the version is '$version'; tag the commit like v1.2.3, or give one like VERSION=1.2.3" >&2
  exit 2
fi
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH CGO_ENABLED=0 LC_ALL=C

# nfpm.yaml takes its files from these two directories. The archives contain all of $stage.
stage=dist/stage doc=dist/doc
rm -rf dist
mkdir -p $stage/completions $doc
mapfile -t documentation <packaging/docs.txt
git ls-files -z -- "${documentation[@]}" | xargs -0 cp --parents --no-preserve=mode --target-directory $doc
cp -R $doc/. $stage
install -m 644 packaging/spoor.toml $stage
find $stage $doc -exec touch --date "@$SOURCE_DATE_EPOCH" {} +
go build -trimpath -o $stage/spoor ./cmd/spoor
$stage/spoor completion bash >$stage/completions/spoor.bash
$stage/spoor completion zsh >$stage/completions/_spoor
$stage/spoor completion fish >$stage/completions/spoor.fish

for platform; do
  export GOOS=${platform%-*} GOARCH=${platform#*-}
  name=spoor-$version-$platform
  go build -trimpath -ldflags "-s -w -X main.release=v$version" -o $stage/spoor ./cmd/spoor
  packaging/notices.sh >$stage/THIRD-PARTY-NOTICES
  tar --create --directory dist --transform "s/^stage/$name/" --sort name --mtime "@$SOURCE_DATE_EPOCH" \
    --owner 0 --group 0 --numeric-owner stage | gzip --no-name >"dist/$name.tar.gz"
  if [[ $GOOS == linux ]]; then
    VERSION=$version "$nfpm" package --config packaging/nfpm.yaml --packager deb --target dist
  fi
done

rm -r $stage $doc
cd dist
sha256sum spoor* | tee SHA256SUMS
