interface JSON { rawJSON(text: string | undefined): unknown }

// The responses that the pages for daily work read.
declare namespace Api {
  interface Holding { messages_unacknowledged: number; longest_hold_ms: number; stuck: boolean; message_stats: { ack_details: Rate } }
  interface Consumer extends Holding { silent_ms: number }
  interface Connection extends Holding { consumer_count: number }
  interface Queue { paused: boolean }
  interface Binding { properties_key: string }
  interface VHost {
    name: string; description: string; default_queue_type: string; protected_from_deletion: boolean; messages: number; messages_unacknowledged: number;
  }
  interface Policy { vhost: string; name: string; pattern: string; "apply-to": string; priority: number; definition: Table }
  interface PolicyMatch { kind: "queue" | "exchange"; name: string; status: PolicyStatus; current: string; next: string; foreign_keys?: string[] }
  type PolicyStatus = "applies" | "outranked" | "skipped" | "released";
  interface PolicyMatches extends Record<PolicyStatus, number> { dropped: number; items: PolicyMatch[] }
  type Impact = Record<"ready" | "waiting" | "parked" | "delayed" | "unacked" | "queues" | "exchanges" | "bindings" | "consumers" | "connections", number>;
  interface Purged { messages: number; undo?: Record<"vhost" | "queue" | "type" | "since" | "until" | "to", string> }
}
