package broker

import "github.com/spoormq/spoor/amqp/wire"

// Dismissal returns the effect that closes a connection of a broker that can log nothing more.
func Dismissal(text string) Effect {
	return Effect{Method: (*wire.ConnectionClose)(errForced("%s", text))}
}
