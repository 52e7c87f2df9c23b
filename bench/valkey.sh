#!/usr/bin/env bash
# Runs Valkey on loopback for the benchmarks, with a sync before every reply.
#
# usage: valkey.sh DIR PORT
#        valkey.sh install
#
# The server replaces this process and keeps its data in DIR. It needs Linux with util-linux. The first
# run installs Valkey from conda-forge into the user's cache directory, which needs micromamba.
#
#   VALKEY_SERVER  a valkey-server to use instead
set -euo pipefail

version=9.1.0
cache=${XDG_CACHE_HOME:-$HOME/.cache}/spoor
prefix=$cache/valkey-$version

if [[ $* != install && ! ($# == 2 && $2 =~ ^[1-9][0-9]*$) ]]; then
	echo "usage: $0 DIR PORT, or $0 install" >&2
	exit 2
fi

mkdir -p "$cache"
(
	flock 9
	if [[ -z ${VALKEY_SERVER:-} && ! -e $prefix/complete ]]; then
		echo "Installing Valkey $version into $prefix" >&2
		rm -rf "$prefix"
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "valkey-server=$version" >&2
		touch "$prefix/complete"
	fi
) 9>"$cache/lock"
[[ $* != install ]] || exit 0

# Snapshots and rewrites of the append-only file are off. That spares Valkey their cost, and their
# child processes would run on while the server is suspended for another broker's run.
mkdir -p "$1"
exec "${VALKEY_SERVER:-$prefix/bin/valkey-server}" --bind 127.0.0.1 --port "$2" --dir "$1" \
	--appendonly yes --appendfsync always --save '' --auto-aof-rewrite-percentage 0
