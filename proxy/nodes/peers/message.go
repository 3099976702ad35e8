package peers

import (
	"encoding/binary"
	"slices"
)

type secret [16]byte

type kind byte

const (
	question kind = iota + 1
	answer
	// failure has an error's text.
	failure
	// introduction answers a question that lacked the receiver's token, and has that token.
	introduction
)

type message struct {
	kind kind
	from uint64
	// number is the question's.
	number, token secret
	topic         string
	body          []byte
}

// The offsets of a message's fields. Proxies of different releases exchange these.
const (
	atFrom        = 1
	atNumber      = atFrom + 8
	atToken       = atNumber + len(secret{})
	atTopicLength = atToken + len(secret{})
	atTopic       = atTopicLength + 1
)

func (m message) encode() []byte {
	head := binary.BigEndian.AppendUint64([]byte{byte(m.kind)}, m.from)
	return slices.Concat(head, m.number[:], m.token[:], []byte{byte(len(m.topic))}, []byte(m.topic), m.body)
}

func readMessage(b []byte) (m message, ok bool) {
	if len(b) < atTopic || len(b) < atTopic+int(b[atTopicLength]) {
		return m, false
	}
	atBody := atTopic + int(b[atTopicLength])
	return message{
		kind: kind(b[0]), from: binary.BigEndian.Uint64(b[atFrom:]), number: secret(b[atNumber:]), token: secret(b[atToken:]),
		topic: string(b[atTopic:atBody]), body: slices.Clone(b[atBody:]),
	}, true
}
