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
            - "**/amqp/wire/*.go"
            - "**/internal/text/age/*.go"
            - "**/internal/auth/*.go"
            - "**/internal/auth/clienttls/*.go"
            - "**/internal/datadir/*.go"
            - "**/internal/auth/keyfile/*.go"
            - "**/internal/resource/memory/*.go"
            - "**/internal/text/pattern/*.go"
            - "**/internal/record/*.go"
            - "**/internal/text/textfile/*.go"
            - "**/internal/resource/throttle/*.go"
            - "**/internal/notify/*.go"
            - "!$test"
          deny:
            - pkg: github.com/spoormq/spoor
              desc: this package stands on nothing of ours
        log:
          files: ["**/wal/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/resource/throttle
            - github.com/spoormq/spoor/internal/notify
          deny:
            - pkg: github.com/spoormq/spoor
              desc: the log knows nothing of what records mean
        readers:
          files: ["**/index/*.go", "**/recovery/attest/*.go", "**/index/lookup/*.go", "**/index/reference/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/notify
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: this package knows records and the log only
        broker:
          files: ["**/internal/broker/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/amqp/wire
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/broker/message
            - github.com/spoormq/spoor/internal/text/pattern
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/broker/routing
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
            - github.com/spoormq/spoor/internal/resource/throttle
            - github.com/spoormq/spoor/internal/text/pattern
            - github.com/spoormq/spoor/amqp/wire
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/text/age
            - github.com/spoormq/spoor/recovery/attest
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/replay/live
            - github.com/spoormq/spoor/index/lookup
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/broker/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/index/reference
            - github.com/spoormq/spoor/recovery
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: reading a data directory takes no decisions, and needs no node
        protocol:
          files: ["**/amqp/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/amqp/wire
            - github.com/spoormq/spoor/internal/broker
            - github.com/spoormq/spoor/internal/auth/clienttls
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/broker/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/notify
          deny:
            - pkg: github.com/spoormq/spoor
              desc: a connection reaches the log and the node only through its Engine
        node:
          files: ["**/internal/engine/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/amqp
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/auth
            - github.com/spoormq/spoor/internal/broker
            - github.com/spoormq/spoor/internal/auth/clienttls
            - github.com/spoormq/spoor/internal/datadir
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/broker/message
            - github.com/spoormq/spoor/internal/record
            - github.com/spoormq/spoor/internal/resource/throttle
            - github.com/spoormq/spoor/internal/notify
            - github.com/spoormq/spoor/amqp/wire
            - github.com/spoormq/spoor/recovery
            - github.com/spoormq/spoor/wal
          deny:
            - pkg: github.com/spoormq/spoor
              desc: clusters, upkeep and HTTP stand on the node
        replica:
          files: ["**/internal/cluster/replica/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/spoormq/spoor/index
            - github.com/spoormq/spoor/internal/resource/memory
            - github.com/spoormq/spoor/internal/engine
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
            - github.com/spoormq/spoor/amqp/wire
            - github.com/spoormq/spoor/internal/notify
          deny:
            - pkg: github.com/spoormq/spoor
              desc: the load must suit any broker
        workers:
          files: ["**/recovery/backup/*.go", "**/internal/cluster/*.go", "**/internal/retention/*.go", "**/replay/republish/*.go", "!$test"]
          deny:
            - pkg: github.com/spoormq/spoor/internal/api
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/api/rabbitmq
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/server/metrics
              desc: what serves operators stands on this package
            - pkg: github.com/spoormq/spoor/internal/server
              desc: what serves operators stands on this package

formatters:
  enable:
    - gofmt
    - goimports
