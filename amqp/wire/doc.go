// Package wire encodes and decodes the frames and methods of AMQP 0-9-1 as RabbitMQ
// speaks it, in both directions. Package field has the values inside them, and the rules
// for parsers and Append functions. It is not a promised API.
package wire
