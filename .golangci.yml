version: "2"

run:
  allow-parallel-runners: true
  build-tags: [clients, differential, examples, fakeclock, limits, monitoring, partition, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets:
      - std-error-handling
  settings:
    forbidigo:
      forbid:
        - pattern: ^(syscall|unix)\.(Fsync|Fdatasync)$
          msg: use os.File.Sync, which on macOS also empties the drive's cache
    misspell:
      ignore-rules:
        - cancelled
    # Imports point downwards only; docs/architecture.md has the layers.
    depguard:
      rules:
        foundations:
          files:
            - "**/internal/wire/*.go"
            - "**/internal/age/*.go"
            - "**/internal/auth/*.go"
            - "**/internal/clienttls/*.go"
            - "**/internal/datadir/*.go"
            - "**/internal/keyfile/*.go"
            - "**/internal/memory/*.go"
            - "**/internal/pattern/*.go"
            - "**/internal/record/*.go"
            - "**/internal/textfile/*.go"
            - "**/internal/throttle/*.go"
            - "**/internal/wake/*.go"
            - "!$test"
          deny:
            - pkg: github.com/spoormq/spoor
              desc: this package stands on nothing of ours
        log:
          files: ["**/wal/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/throttle
            - github.com/spoormq/spoor/internal/wake
          deny:
            - pkg: github.com/spoormq/spoor
              desc: the log knows nothing of what records mean
        readers:
          files: ["**/index/*.go", "**/internal/attest/*.go", "**/internal/lookup/*.go", "**/internal/reference/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/wake
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: this package knows records and the log only
        broker:
          files: ["**/internal/broker/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/wire
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/message
            - github.com/spoormq/spoor/internal/pattern
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/routing
          deny:
            - pkg: github.com/spoormq/spoor
              desc: the broker decides from the index alone
            - pkg: net
              desc: the broker touches no socket
            - pkg: os
              desc: the broker touches no file
        history:
          files: ["**/recovery/*.go", "**/replay/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/throttle
            - github.com/spoormq/spoor/internal/pattern
            - github.com/spoormq/spoor/internal/wire
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/age
            - github.com/spoormq/spoor/internal/attest
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/live
            - github.com/spoormq/spoor/internal/lookup
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/reference
            - github.com/spoormq/spoor/recovery
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: reading a data directory takes no decisions, and needs no node
        protocol:
          files: ["**/amqp/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/wire
            - github.com/spoormq/spoor/internal/broker
            - github.com/spoormq/spoor/internal/clienttls
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/wake
          deny:
            - pkg: github.com/spoormq/spoor
              desc: a connection reaches the log and the node only through its Engine
        node:
          files: ["**/internal/node/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/amqp
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/auth
            - github.com/spoormq/spoor/internal/broker
            - github.com/spoormq/spoor/internal/clienttls
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/throttle
            - github.com/spoormq/spoor/internal/wake
            - github.com/spoormq/spoor/internal/wire
            - github.com/spoormq/spoor/recovery
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: clusters, upkeep and HTTP stand on the node
        replica:
          files: ["**/internal/replica/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/memory
            - github.com/spoormq/spoor/internal/node
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: Raft knows the log and the node only
            - pkg: net
              desc: Raft touches no socket
        bench:
          files: ["**/internal/bench/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/wire
            - github.com/spoormq/spoor/internal/wake
          deny:
            - pkg: github.com/spoormq/spoor
              desc: the load must suit any broker
        workers:
          files: ["**/internal/backup/*.go", "**/internal/cluster/*.go", "**/internal/keeper/*.go", "**/internal/replayer/*.go", "!$test"]
          deny:
            - pkg: github.com/spoormq/spoor/internal/admin
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/management
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/metrics
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/service
              desc: what serves operators stands on this package

formatters:
  enable:
    - gofmt
    - goimports
