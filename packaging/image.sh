#!/bin/sh
# Makes the files of the container image: root owns DIR/root, and the broker's user owns DIR/var.
#
# usage: image.sh DIR [VERSION]
set -eu
umask 022

mkdir -p "$1/var/lib/spoor" "$1/var/tmp"
root=$1/root
go build -trimpath -ldflags "-s -w -X main.release=${2:+v$2}" -o "$root/usr/bin/spoor" ./cmd/spoor
install -D -m 644 packaging/container.toml "$root/etc/spoor/spoor.toml"
install -D -m 644 -t "$root/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
install -D -m 644 -t "$root/usr/share/doc/spoor" LICENSE
packaging/notices.sh >"$root/usr/share/doc/spoor/THIRD-PARTY-NOTICES"
# The log records the name of the system user who ran a command.
echo 'spoor:x:65532:65532::/var/lib/spoor:' >"$root/etc/passwd"
