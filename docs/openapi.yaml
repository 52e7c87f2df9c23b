openapi: 3.1.0
info:
  title: Spoor's history API
  version: "1"
  description: |
    History queries, replays, erasures, users and cluster status. Every response is a stream of frames, which docs/http.md
    explains. docs/access.md explains the permissions. An unknown or empty parameter is rejected. The schemas list an item's main
    fields; the others are as in the commands' JSON output, in docs/commands.md.
security:
  - basic: []
paths:
  /api/history/events:
    get:
      summary: List events, as spoor log does
      description: Needs the history permission.
      parameters: &filter
        - &vhost {name: vhost, in: query, schema: {type: string}, description: Only this virtual host.}
        - &queue {name: queue, in: query, schema: {type: string}, description: Only the queue of this name.}
        - &exchange {name: exchange, in: query, schema: {type: string}, description: Only this exchange; amq.default is the default one.}
        - &routing_key {name: routing_key, in: query, schema: {type: string}, description: A topic pattern.}
        - &message_id {name: message_id, in: query, schema: {type: string}, description: The publisher's property.}
        - &correlation_id {name: correlation_id, in: query, schema: {type: string}, description: The publisher's property.}
        - &user {name: user, in: query, schema: {type: string}, description: Only what was done by or to this user.}
        - &consumer {name: consumer, in: query, schema: {type: string}, description: A consumer tag.}
        - &since {name: since, in: query, schema: {$ref: "#/components/schemas/When"}, description: The first point.}
        - &until {name: until, in: query, schema: {$ref: "#/components/schemas/When"}, description: "The last point. A time covers the whole of its last unit, and a date that day."}
        - &where
          name: where
          in: query
          schema: {type: string}
          description: An expression over properties, headers and body. It also needs the payloads permission. It is logged, and only users with that permission can read it in the log.
        - {name: type, in: query, schema: {type: array, items: {type: string}}, description: A type of event. Repeat it for several.}
        - {name: earlier, in: query, schema: {type: boolean}, description: Also list the publishes that are older than the retained history and still in the log.}
      responses: &events
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Event"}}}
        default: &refusal {$ref: "#/components/responses/Refusal"}
  /api/history/events/follow:
    get:
      summary: List events, and then new ones as they happen
      description: Needs the history permission, and ends with an error frame if that is revoked.
      parameters: *filter
      responses: *events
  /api/history/trace:
    get:
      summary: List a message's events, and then where its copies are
      description: Needs the history permission. Give exactly one parameter.
      parameters: &selector
        - {name: message, in: query, schema: {type: integer}, description: The number of its publish record.}
        - *message_id
        - *correlation_id
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/TraceItem"}}}
        default: *refusal
  /api/history/contents:
    get:
      summary: Show messages as they were published, as spoor show does
      description: Needs the payloads permission. Each message is logged as read. Give exactly one parameter.
      parameters: *selector
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Content"}}}
        default: *refusal
  /api/history/state:
    get:
      summary: Count the messages in each queue, now or at a past point
      description: Needs the history permission.
      parameters: &scope
        - *vhost
        - *queue
        - &at {name: at, in: query, schema: {$ref: "#/components/schemas/When"}, description: The point to ask about. The default is now.}
      responses:
        "200":
          description: Frames, with one item.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/State"}}}
        default: *refusal
  /api/history/messages:
    get:
      summary: List one queue's messages, without their payloads
      description: Needs the history permission, and the parameter queue.
      parameters: *scope
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Message"}}}
        default: *refusal
  /api/history/deliveries:
    get:
      summary: List deliveries, and how each ended
      description: Needs the history permission.
      parameters: &deliveries [*vhost, *queue, *exchange, *routing_key, *message_id, *correlation_id, *user, *consumer, *since, *until, *where]
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Delivery"}}}
        default: *refusal
  /api/history/top:
    get:
      summary: Rank messages by their redeliveries, the worst first
      description: Needs the history permission.
      parameters: [
        *vhost, *queue, *exchange, *routing_key, *message_id, *correlation_id, *user, *consumer, *since, *until, *where,
        {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 10}, description: How many to list.},
        {name: by, in: query, schema: {enum: [redeliveries, unacked], default: redeliveries}, description: "The measure: unacked is the time that the message spent unacked."}]
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Rank"}}}
        default: *refusal
  /api/history/consumers:
    get:
      summary: Summarise each consumer's deliveries
      description: Needs the history permission.
      parameters: *deliveries
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Consumer"}}}
        default: *refusal
  /api/history/postmortem:
    get:
      summary: Examine the latest crash at or before a point
      description: Needs the history permission.
      parameters: [*at]
      responses:
        "200":
          description: Frames, with one item.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Postmortem"}}}
        default: *refusal
  /api/history/operations:
    post:
      summary: Plan or carry out a replay, an erasure or a salvage of damaged payloads, return parked messages, or manage legal holds and retention limits
      description: An erasure needs the erase permission. A replay or an unpark needs the replay permission. Legal holds and retention limits are for administrators. A salvage is for an administrator who may erase in every vhost.
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema: {$ref: "#/components/schemas/Operation"}
      responses:
        "200":
          description: Frames.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Report"}}}
        default: *refusal
  /api/cluster:
    get:
      summary: Show each node's role and lag, as spoor cluster status does
      description: Needs the tag monitoring. The node that receives the request responds itself, even without a majority.
      responses:
        "200":
          description: Frames, with one item.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Cluster"}}}
        default: *refusal
  /api/access:
    get:
      summary: List the virtual hosts and the users, as spoor vhost list and spoor user list do
      description: Needs the tag administrator.
      responses:
        "200":
          description: Frames, with one item.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame", properties: {item: {$ref: "#/components/schemas/Access"}}}
        default: *refusal
  /api/changes:
    post:
      summary: Change a user or a virtual host, as spoor user and spoor vhost do
      description: Needs the tag administrator.
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema: {$ref: "#/components/schemas/Change"}
      responses:
        "200":
          description: One frame, once the change is durable.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Frame"}
        default: *refusal
components:
  securitySchemes:
    basic: {type: http, scheme: basic}
  responses:
    Refusal:
      description: |
        A refused login (401), another site's request (403), too long a body (413) and too many requests (429) are JSON.
        A bad request (400), a missing permission (403), something that does not exist (404) and a broker that has stopped, is
        damaged or has too many queries in progress (503) are one frame.
      content:
        application/json:
          schema: {type: object, properties: {error: {type: string}, reason: {type: string}}}
        application/x-ndjson:
          schema: {$ref: "#/components/schemas/Frame"}
  schemas:
    When:
      type: string
      description: A record number, a time (in the broker's zone unless it names one), or an age such as 15m.
    Operation:
      type: object
      required: [verb]
      properties:
        verb:
          enum: [plan-replay, start-replay, run-replay, list-replays, show-replay, await-replay, cancel-replay, plan-erasure, erase, unpark, plan-salvage, salvage, list-holds, place-hold, release-hold, show-retention, apply-retention]
          description: A plan changes nothing. start-replay responds at once, and run-replay when the replay has ended.
        filter: {type: string, description: "The query string of /api/history/events that selects the messages. Here until is an exact moment, and a date alone is refused. For unpark it has just vhost and queue."}
        name: {type: string, description: The name of the replay or the legal hold.}
        reason: {type: string, description: Goes into the log with an erasure or a hold.}
        to: {type: string, description: Replay to this queue.}
        to_original_exchange: {type: boolean, description: Replay each message to the exchange that it was published to.}
        back_from: {type: string, description: Move this queue's dead letters back to the queues that dead-lettered them.}
        to_vhost: {type: string, description: "Where the replay's target is, if not in the filter's virtual host."}
        to_url: {type: string, description: Replay to the broker at this AMQP URL.}
        all: {type: boolean, description: "Allows a replay to start with no filter but the virtual host."}
        again: {type: boolean, description: Includes the messages that a replay has sent to this target already.}
        rate: {type: integer, description: The maximum number of messages per second.}
    Change:
      type: object
      required: [type]
      properties:
        type:
          enum: [vhost-add, vhost-delete, user-add, user-change, set-tags, user-delete, grant, set-powers, revoke]
          description: user-change sets a password, and set-powers the history permissions.
        user: {type: string}
        vhost: {type: string}
        password: {type: string}
        tag: {type: array, items: {type: string}, description: Repeat it for several.}
        power: {type: array, items: {enum: [history, payloads, replay, erase]}, description: Repeat it for several.}
        configure: &pattern {type: string, description: A permission's pattern. An omitted pattern allows nothing.}
        write: *pattern
        read: *pattern
    Frame:
      type: object
      description: One line of a response, with one field. The last has done, error or stopped.
      properties:
        item: {}
        progress:
          type: object
          properties:
            task: &text {type: string}
            done: &number {type: integer}
            total: *number
            note: *text
            unread: {$ref: "#/components/schemas/Unread"}
        done: &flag {type: boolean}
        error: *text
        stopped: *flag
    Unread:
      type: object
      description: Counts, by reason, of the retained messages that the where expression could not be evaluated on, and the numbers of the first ten.
      properties: {count: *number, reasons: {type: object, additionalProperties: *number}, messages: {type: array, items: *number}}
    Event:
      type: object
      properties:
        record: *number
        time: &time {type: string, format: date-time}
        type: *text
        message: *number
        message_id: *text
        correlation_id: *text
        vhost: *text
        queue: *text
        queues: {type: array, items: *text}
        exchange: *text
        routing_key: *text
        user: *text
        operator: *text
        connection: *number
        channel: *number
        consumer: *text
        delivery_tag: *number
        redelivered: *flag
        reason: *text
        held_ns: *number
        buffered_ns: *number
        handling_ns: *number
    Access:
      type: object
      properties:
        vhosts: {type: array, items: *text}
        users:
          type: array
          items: {type: object, properties: {name: *text, tags: {type: array, items: *text}, grants: {type: object}, powers: {type: object}}}
    TraceItem:
      type: object
      properties:
        event: {$ref: "#/components/schemas/Event"}
        copy: {$ref: "#/components/schemas/Message", properties: {vhost: *text, queue: *text, exchange: *text}}
    Content:
      type: object
      properties:
        message: *number
        time: *time
        vhost: *text
        exchange: *text
        routing_key: *text
        message_id: *text
        content_type: *text
        headers: {type: object}
        size: *number
        body_base64: *text
        unpacked_base64: *text
        unread: {enum: [too_large, corrupt, unknown_encoding]}
        gone: {enum: [erased, not_kept]}
    State:
      type: object
      properties:
        record: *number
        time: *time
        digest: *text
        queues:
          type: array
          items: {type: object, properties: {vhost: *text, name: *text, ready: *number, unacked: *number, consumers: *number}}
    Message:
      type: object
      properties:
        state: {enum: [unacked, ready, waiting, dying, parked, delayed]}
        reason: {type: string, description: "For the state dying, why the message is being dead-lettered. For a message that is parked because its payload is damaged, damaged."}
        message: *number
        message_id: *text
        redelivered: *flag
        size: *number
        consumer: *text
        delivery_tag: *number
    Delivery:
      type: object
      properties:
        record: *number
        time: *time
        message: *number
        correlation_id: *text
        vhost: *text
        queue: *text
        consumer: *text
        redelivered: *flag
        outcome: *text
        held_ns: *number
        buffered_ns: *number
        handling_ns: *number
    Rank:
      type: object
      properties:
        message: *number
        message_id: *text
        vhost: *text
        queue: *text
        redeliveries: *number
        held_ns: *number
        buffered_ns: *number
        handling_ns: *number
        outcome: *text
    Consumer:
      type: object
      properties: {vhost: *text, queue: *text, consumer: *text, deliveries: *number, acked: *number, refused: *number, lost: *number, unacked: *number}
    Postmortem:
      $ref: "#/components/schemas/State"
      properties:
        holders:
          type: array
          items: {type: object, properties: {vhost: *text, queue: *text, consumer: *text, unacked: *number}}
        failover: *flag
        clustered: *flag
        node: *text
        term: *number
        recovery: {type: object, properties: {record: *number, node: *text, term: *number, last_record: *number, effects: {type: array}}}
        last_events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        timeline: {type: object}
        crashes: {type: array, items: *number}
    Cluster:
      type: object
      description: node is the node that received the request. leader is missing if that node knows of no leader. A single broker has no nodes.
      properties:
        node: *text
        leader: *text
        term: *number
        problem: {type: string, description: The cause and the remedy if a majority is reachable but cannot elect a leader.}
        nodes:
          type: array
          items:
            type: object
            properties:
              address: *text
              role: {type: string, enum: [leader, follower, learner, copying, waiting, starting, unreachable]}
              voter: *flag
              version: *text
              record: *number
              lag: *number
              torn_block: *number
              problem: *text
              clock_offset_ns: *number
              clock_problem: *text
              vitals:
                type: object
                properties:
                  pid: *number
                  processors: *number
                  uptime_ns: *number
                  memory_bytes: *number
                  disk_free_bytes: *number
                  alarm: *text
                  resources:
                    type: object
                    properties:
                      disk_alarm: {type: boolean}
                      memory_alarm: {type: boolean}
                      disk_free_limit_bytes: *number
                      memory_limit_bytes: *number
                      resident_bytes: *number
                      memory_unused_bytes: *number
                      open_files: *number
                      open_file_limit: *number
                      goroutines: *number
                      runnable_goroutines: *number
    Report:
      type: object
      description: It has one field.
      properties:
        plan:
          type: object
          properties:
            selected: *number
            bytes: *number
            destinations: {type: array, items: {type: object, properties: {queue: *text, exchange: *text, messages: *number, acked: *number}}}
            unroutable: *number
            unread: {$ref: "#/components/schemas/Unread"}
            left_out: {type: object, additionalProperties: *number, description: Counts by reason. docs/replay.md lists the reasons.}
            vhost: *text
            target: *text
            executed: *flag
            name: *text
            job: *number
        job: {type: object, properties: {job: *number, name: *text, state: *text, vhost: *text, selected: *number, sent: *number, left: *number}}
        erasure:
          type: object
          properties:
            selected: *number
            executed: *flag
            erased: *number
            searches: *number
            searches_left: *number
            queued: *number
            pending: {type: array, items: *text}
            unread: {$ref: "#/components/schemas/Unread"}
            backed_up: *number
            sent_away: *number
        unparked: {type: object, properties: {vhost: *text, queue: *text, returned: *number, left: *number, damaged: *number}}
        salvage:
          type: object
          description: Each list has its first 1,000.
          properties:
            damaged: *flag
            executed: *flag
            lost_payload_count: *number
            lost_payloads: {type: array, items: {type: object, properties: {record: *number, message_id: *text}}}
            discarded_count: *number
            discarded: {type: array, items: {type: object, properties: {message: *number, vhost: *text, queue: *text, exchange: *text}}}
            overlays: *number
            users: {type: array, items: *text}
            left: *number
            pending: {type: array, items: *text}
        hold: {type: object, properties: {name: *text}}
        retention:
          type: object
          properties:
            in_force: {$ref: "#/components/schemas/Limits"}
            waiting: {$ref: "#/components/schemas/Limits"}
            gap: *flag
            removal:
              type: object
              description: What the waiting limits would remove, or what the limits that were just applied have removed.
              properties: {records: *number, records_before: *text, payload_records: *number, payloads_before: *text, bytes: *number, payload_bytes: *number}
            applied: *flag
            held: *flag
    Limits:
      type: object
      description: An omitted limit means no limit, except that max_size_bytes defaults to half of the available space.
      properties: {max_age_ns: *number, payload_max_age_ns: *number, max_size_bytes: *number, payload_max_size_bytes: *number, strict: *flag}
