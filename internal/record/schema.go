package record

// ProtobufSchema is the Component of a [Parameter] that has a descriptor set.
const ProtobufSchema = "protobuf-schema"
