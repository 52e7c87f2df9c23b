declare namespace Api {
  interface Traffic {
    published: number; enqueued: number; delivered: number; redelivered: number; acked: number; requeued: number; dead_lettered: number; dropped: number;
  }
  interface SeriesPoint extends Traffic { time: string; duration_ns: number; step_ns: number; ready: number; unacked: number; waiting: number; parked: number }
  interface GroupStats extends Traffic, Record<`${"wait" | "handling"}_${"p50" | "p90" | "p99" | "max"}_ns`, number> {
    hour?: string; vhost?: string; queue?: string; consumer?: string; connection?: number; connection_name?: string; address?: string;
    refused: number; waits: number; handled: number;
  }
  interface Depths { messages_delayed: number }
  interface History { series: SeriesPoint; stats: GroupStats }
}
