// Flows, why a message missed a queue, and the topology in time.
declare namespace Api {
  interface FlowStep extends Client {
    queue?: string; exchange?: string; since: string; delivered?: string; ended?: string;
    waited_ns: number; held_ns?: number; handling_ns?: number; attempts?: number; outcome: string; reason?: string;
  }
  interface FlowMessage extends Client {
    message: number; message_id?: string; parent?: number; depth: number; link?: string; correlation_id?: string; trace_id?: string;
    time: string; vhost: string; exchange: string; routing_key: string; replay?: string; rolled_back?: boolean;
    steps: FlowStep[]; omitted_steps?: number;
  }

  interface Made extends Client { record: number; time: string; operator?: string; reason?: string }
  interface Finding extends Made { verdict: string; text: string }
  interface PastBinding {
    source: string; destination: string; destination_type: string; routing_key: string; arguments?: Table; alternate?: boolean;
    state: string; change?: Made; source_reached: boolean; matches: boolean; difference?: string; nearest?: boolean;
  }
  interface Routing {
    record: number; time: string; type: string; from?: string; exchange: string; routing_key: string;
    queues: string[]; exchanges: string[]; bindings: PastBinding[]; omitted_bindings?: number;
  }
  interface WhyNot { message: number; message_id?: string; vhost: string; queue: string; verdict: string; findings: Finding[]; routings: Routing[] }

  interface Definitions {
    queues: { name: string; durable: boolean; auto_delete: boolean; arguments: Table }[];
    exchanges: { name: string; type: string; durable: boolean; auto_delete: boolean; internal: boolean; arguments: Table }[];
    bindings: { source: string; destination: string; destination_type: string; routing_key: string; arguments: Table }[];
    policies: { name: string; pattern: string; "apply-to": string; priority: number; definition: Table }[];
    parameters: { component: string; name: string; value: Table }[];
  }
  interface DefinitionChange extends Made { change: string; kind: string; vhost?: string; name: string; old?: Table; new?: Table; password_changed?: boolean }

  interface History {
    flow: FlowMessage;
    "why-not": WhyNot;
    definitions: { record: number; time: string; definitions: Definitions };
    "definitions-diff": DefinitionChange;
  }
}
