// Decoded bodies, schemas and groups of failures.
declare namespace Api {
  interface Content {
    vhost: string; format?: "msgpack" | "cbor" | "protobuf"; decoded_json?: string; message_type?: string; unknown_fields?: boolean; unread_detail?: string;
    cause?: string; source?: string; failed_at?: string; added_headers?: Table;
  }
  interface Mapping { exchange?: string; routing_key?: string; type: string }
  interface Schema { vhost: string; name: string; types: string[]; mappings?: Mapping[]; size: number; operator?: string; replaced?: boolean }
  interface FailureGroup {
    kind: "failures" | "unreadable" | "other" | "not_failed"; vhost: string; queue: string; cause?: string; source?: string; headers?: Table;
    count: number; bytes: number; parked?: number; oldest?: string; newest?: string; samples?: Named[] | null; filter?: string;
  }
  interface History { failures: FailureGroup }
}
