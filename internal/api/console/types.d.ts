// JSDoc cannot declare a type that refers to itself.
type Nested<T> = T | Nested<T>[];

// The fields of the HTTP API's responses that the console reads.
declare namespace Api {
  type Table = Record<string, unknown>;
  type Rate = { rate: number };

  interface Me { name: string; tags: string[]; powers: Record<string, string[]>; node?: string }
  interface Paged<T> { items: T[]; page: number; page_count: number; filtered_count: number; total_count: number }
  interface Stats { publish_details: Rate; deliver_get_details: Rate; ack_details: Rate; redeliver_details: Rate }
  interface Depths { messages_ready: number; messages_unacknowledged: number; messages_parked: number; messages_damaged: number }
  interface Overview {
    cluster_name: string; product_version: string; message_stats: Stats; queue_totals: Depths;
    object_totals: { connections: number; consumers: number; queues: number };
  }
  interface Node {
    name: string; running: boolean; uptime?: number; mem_used?: number; disk_free?: number; disk_free_alarm?: boolean;
    role?: string; voter?: boolean; record?: number; lag?: number; product_version?: string; problem?: string; waiting_limits?: string;
    clock_problem?: string; retention_gap?: boolean;
  }
  interface Queue extends Depths {
    name: string; vhost: string; type: string; durable: boolean; auto_delete: boolean; exclusive: boolean;
    arguments: Table; policy: string | null; effective_policy_definition: Table | null;
    consumers: number; messages_delayed: number; message_bytes_ready: number; message_stats: Stats; consumer_details?: Consumer[];
  }
  interface Exchange {
    name: string; vhost: string; type: string; durable: boolean; auto_delete: boolean; internal: boolean; arguments: Table; messages_delayed?: number;
    message_stats: { publish_in_details: Rate; publish_out_details: Rate };
  }
  interface Binding { vhost: string; source: string; destination: string; destination_type: string; routing_key: string; arguments: Table | null }
  interface Connection {
    name: string; user_provided_name: string | null; user: string; vhost: string; state: string;
    channels: number; connected_at: number; ssl_protocol: string | null;
  }
  interface Consumer {
    consumer_tag: string; queue: { name: string; vhost: string }; ack_required: boolean; prefetch_count: number; active: boolean;
    channel_details: { connection_name: string; user: string; user_provided_name: string | null };
  }
  interface User { name: string; tags: string[] }
  interface Permission { user: string; vhost: string; configure: string; write: string; read: string; powers: string[] }

  interface Progress { task: string; done: number; total: number; note?: string; unread?: { count: number } }
  interface Frame<T> { item?: T; progress?: Progress; done?: boolean; error?: string; stopped?: boolean }
  interface Client { user?: string; address?: string; connection?: number; connection_name?: string; consumer?: string }
  interface Named { message: number; message_id?: string }
  interface Event extends Client, Partial<Named> {
    record: number; time: string; type: string; vhost?: string; queue?: string; queues?: string[]; exchange?: string; routing_key?: string;
    operator?: string; name?: string; reason?: string; until?: string; size?: number; attempts?: number; copy_of?: number;
    held_ns?: number; handling_ns?: number; buffered_ns?: number;
    auto?: boolean; requeue?: boolean; refused?: boolean; rolled_back?: boolean; edited?: boolean; text?: string;
  }
  interface Message extends Client, Named {
    state: string; size: number; attempts?: number; until?: string; reason?: string; cause?: string; source?: string; failed_at?: string; cursor?: string;
  }
  interface Copy extends Message { vhost: string; queue?: string; exchange?: string }
  interface Content extends Named { headers?: Table; size: number; body_base64?: string; unpacked_base64?: string; unread?: string; gone?: string }
  interface PastQueue {
    vhost: string; name: string; ready: number; unacked: number; waiting?: number; dying?: number; parked?: number; ready_bytes: number; consumers: number;
  }
  interface State { record: number; time: string; queues: PastQueue[]; unacked_by?: (Client & { unacked: number; oldest: string })[] }
  interface Holder extends Client { vhost: string; queue: string; unacked: number; oldest: Message[] }
  interface Effect { vhost: string; queue?: string; exchange?: string; requeued: number; dropped: number; deleted?: boolean }
  interface Timeline extends Record<"published" | "delivered" | "acked" | "requeued", number[] | null> {
    start: string; step_ns: number; depths: { vhost: string; queue: string; messages: number[] }[] | null;
  }
  interface Postmortem extends State {
    started?: string; version?: string; torn_bytes?: number; salvage?: number; holders: Holder[] | null;
    clustered?: boolean; failover?: boolean; node?: string; term?: number;
    recovery?: { time: string; node?: string; term?: number; connections: number; torn_file?: string; effects: Effect[] | null };
    last_events: Event[] | null; timeline: Timeline; crashes: number[];
  }
  interface Planned extends Named { time: string; exchange?: string; routing_key?: string; size: number; died_in?: string }
  interface Plan {
    selected: number; bytes: number; copies?: number; transient?: number; first: Planned[]; left_out?: Record<string, number>;
    destinations: { queue: string; messages: number; acked: number }[]; unroutable?: number;
    target: string; executed: boolean; name?: string;
  }
  interface Discard {
    vhost: string; queue?: string; exchange?: string; as_of: number; selected: number; unacked: number; unread?: unknown; first: Named[] | null;
    discarded: number; moved: number; undo?: Record<string, string>;
  }
  interface Job {
    job: number; name: string; state: string; target: string; selection: string; operator?: string; started?: string;
    selected: number; sent: number; skipped?: Record<string, number>; text?: string;
  }

  /** The items of each route under /api/history/. */
  interface History {
    events: Event; trace: { event?: Event; copy?: Copy }; contents: Content; state: State; messages: Message;
    postmortem: Postmortem; operations: { plan?: Plan; job?: Job };
  }
}
