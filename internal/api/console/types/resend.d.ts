// What replays that edit or move messages add to the API's responses.
declare namespace Api {
  interface Plan {
    parked?: number; imported?: number; other_versions?: number; edits?: string[]; remove_from?: string; record?: number;
  }
  interface Outcomes { acked: number; died: number; queued: number; removed: number }
  interface Job { edited?: boolean; outcomes?: Outcomes }
  interface Content { content_type?: string; content_encoding?: string; header_types?: Record<string, string> }
}
