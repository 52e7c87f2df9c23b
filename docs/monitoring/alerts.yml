# Prometheus alert rules for Spoor. The thresholds are starting points.
groups:
  - name: spoor
    rules:
      - alert: SpoorStuckConsumer
        expr: spoor_queue_held_seconds > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A delivery from {{ $labels.queue }} has gone without an ack for over 10 minutes.
          action: GET /api/channels shows who holds deliveries. Closing that connection requeues them.

      # Acks are no sign of health here: a queue's other messages may flow while one goes round.
      - alert: SpoorRequeueLoop
        expr: >
          rate(spoor_queue_slowed_total[5m]) > 0.1
          or rate(spoor_queue_redelivered_total[5m]) > 1
          and rate(spoor_queue_redelivered_total[5m]) > rate(spoor_queue_delivered_total[5m]) / 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Messages of {{ $labels.queue }} keep coming back.
          action: Find the message with spoor log, and give the queue a delivery limit.

      # The total, since only the deepest queues have series of their own.
      - alert: SpoorMessagesParked
        expr: spoor_messages{state="parked"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Messages are parked, since they were delivered too often or are damaged.
          action: spoor state shows their queues. For those that are not damaged, fix the consumer and run spoor queue unpark.

      - alert: SpoorDamagedPayloads
        expr: spoor_damaged_payloads > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged payloads, and does not serve their messages."
          action: Run spoor verify there, and repair them or give them up. Check the disk.

      # A stream keeps what it has delivered, so its length is no backlog.
      - alert: SpoorBacklogGrowing
        expr: >
          (spoor_queue_messages{state="ready"} > 1000 and deriv(spoor_queue_messages{state="ready"}[10m]) > 0)
          unless ignoring (state, type) spoor_queue_info{type="stream"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backlog of {{ $labels.queue }} has been growing for 15 minutes.
          action: Check its consumers, or add some.

      - alert: SpoorSlowFsync
        expr: histogram_quantile(0.99, rate(spoor_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the log's syncs take more than 100 ms.
          action: Confirms wait for them. Look for other users of the disk, or for throttling.

      # The metric remembers a step for 75 seconds, so a single one does not fire this.
      - alert: SpoorLongSteps
        expr: spoor_longest_step_seconds > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Steps of over 100 ms keep making all clients wait.
          action: Look for a lack of processor time or memory, or a slow disk under the index.

      # History fills a share of the disk on purpose, so a falling trend alone means nothing.
      - alert: SpoorDiskLow
        expr: spoor_disk_free_bytes / spoor_disk_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Less than 10% of the data directory's disk is free.
          action: Drain backlogs, release holds, lower max-size or enlarge the disk.

      - alert: SpoorPublishersBlocked
        expr: spoor_publishers_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Publishers are blocked for want of disk space or memory.
          action: The broker's "blocking publishers" line says which.

      - alert: SpoorRetentionWaiting
        expr: spoor_retention_waiting == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lower retention limits that would remove existing history, and are not in force."
          action: Correct its settings, or confirm them with spoor retention apply.

      - alert: SpoorRetentionGap
        expr: spoor_retention_gap == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps history beyond its age, as it was down for long or its clock is wrong."
          action: Check its clock. If that is right, wait, or remove the history with spoor retention apply.

      # The age of the oldest record falls only when history is removed.
      - alert: SpoorHistoryCutShort
        expr: resets(spoor_history_seconds[1h]) > 0 and spoor_history_seconds < 0.9 * spoor_retention_max_age_seconds
        labels: {severity: warning}
        annotations:
          summary: History is being removed for want of space, before it has reached max-age.
          action: Free or add disk space, raise max-size, drain backlogs, or lower max-age to what fits.

      # A backup of any one node of a cluster will do.
      - alert: SpoorBackupLag
        expr: >
          spoor_backup_lag_seconds > 3600 unless on (job, instance)
          (spoor_cluster_info and on (cluster_id) (spoor_cluster_info and on (job, instance) spoor_backup_lag_seconds <= 3600))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A record that is over an hour old is in no backup.
          action: Check that spoor backup runs, and what it prints.

      - alert: SpoorNoLeader
        expr: spoor_cluster_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a majority of its cluster, and serves no clients."
          action: spoor cluster status on that node shows which others it cannot reach, and why.

      - alert: SpoorNodeDown
        expr: spoor_cluster_peer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The leader cannot send its log to {{ $labels.peer }}.
          action: Start that node or replace it, before another is lost.

      - alert: SpoorClockWrong
        expr: abs(spoor_cluster_clock_offset_seconds) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} is far from its cluster's, so it leads only if no other node can.
          action: Set its clock. spoor cluster status says by how much it is off.

      - alert: SpoorNodeLagging
        expr: spoor_cluster_peer_lag_records > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is over 10,000 records behind the leader."
          action: Look at its disk and its network. If another node is lost, confirms wait for this one.

      - alert: SpoorFrequentElections
        expr: increase(spoor_cluster_leader_changes_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has seen the leader change over 5 times in half an hour."
          action: Each change drops all clients. Look for a stalling disk or network, or raise cluster-timeout.

      - alert: SpoorFileDamaged
        expr: spoor_damaged_files > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A file of the log of {{ $labels.instance }} is damaged, and may keep it from starting."
          action: Its log names the file. Run spoor verify --repair, with --from and a backup.

      - alert: SpoorDiskDecaying
        expr: increase(spoor_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has repaired a damaged file of its log."
          action: Nothing is lost. Check its disk.
