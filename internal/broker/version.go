package broker

// RabbitMQVersion is the release of RabbitMQ that Spoor stands in for. The handshake and
// the HTTP API give it as their version, since clients choose their behaviour by that number.
const RabbitMQVersion = "4.2.0"
