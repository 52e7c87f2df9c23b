# The Debian package. build.sh sets the variables and fills dist/stage and dist/doc.
name: spoor
arch: ${GOARCH}
version: ${VERSION}
section: net
maintainer: Spoor's maintainers <spoormq@users.noreply.github.com>
homepage: https://github.com/spoormq/spoor
license: Apache-2.0
description: |-
  AMQP 0-9-1 broker that can tell what happened to every message
  Each publish, confirm, delivery and ack is a record in one append-only log,
  so a message can be traced, a crash examined and the past replayed.
  RabbitMQ's client libraries work with it.
depends:
  - adduser
  - init-system-helpers (>= 1.54)
recommends:
  - ca-certificates
umask: 0o022
contents:
  - {src: dist/stage/spoor, dst: /usr/bin/spoor}
  - {src: packaging/spoor.service, dst: /usr/lib/systemd/system/spoor.service}
  - {src: dist/stage/spoor.toml, dst: /etc/spoor/spoor.toml, type: config}
  - {src: dist/stage/completions/spoor.bash, dst: /usr/share/bash-completion/completions/spoor}
  - {src: dist/stage/completions/_spoor, dst: /usr/share/zsh/vendor-completions/_spoor}
  - {src: dist/stage/completions/spoor.fish, dst: /usr/share/fish/vendor_completions.d/spoor.fish}
  - {src: dist/doc, dst: /usr/share/doc/spoor, type: tree}
  - {src: dist/stage/THIRD-PARTY-NOTICES, dst: /usr/share/doc/spoor/THIRD-PARTY-NOTICES}
  - {src: packaging/debian/copyright, dst: /usr/share/doc/spoor/copyright}
scripts:
  postinstall: packaging/debian/postinst
  preremove: packaging/debian/prerm
  postremove: packaging/debian/postrm
