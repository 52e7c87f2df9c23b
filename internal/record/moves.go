package record

// CountMoves returns how many entries a Publish, Confirm, Deliver or Ack moves: its targets or its items. It reads only as far
// as that number, and reports false for a body of another type.
func CountMoves(body []byte) (moves uint64, ok bool) {
	if len(body) == 0 {
		return 0, false
	}
	c := codec{buf: body[1:], reading: true}
	switch kind(body[0]) {
	case kindConfirm:
		return 0, true
	case kindPublish:
		skipToRoute(&c)
	case kindDeliver, kindAck:
	default:
		return 0, false
	}
	moves = c.readUvarint()
	return moves, c.err == nil && moves <= uint64(c.unread())
}
