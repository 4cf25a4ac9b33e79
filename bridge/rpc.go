package bridge

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protowire"
)

const floodsubID protocol.ID = "/floodsub/1.0.0"

// The fields of pubsub's RPC, and of the SubOpts inside it.
const (
	fieldSubscription protowire.Number = 1
	fieldPublish      protowire.Number = 2

	fieldSubscribe protowire.Number = 1
	fieldTopicID   protowire.Number = 2
)

const (
	// Stock pubsub nodes reset a stream that carries a larger RPC.
	maxRPCSize = 1 << 20
	// An RPC spends a tag and three bytes of length on its message.
	maxEnvelopeSize = maxRPCSize - 4
	// go-libp2p-pubsub also resets it for more than this outside the payloads.
	maxOverhead = 512 << 10
)

var errOversized = errors.New("oversized pubsub message")

// readRPC returns the next RPC of a stream. It skips one that is too large, so
// the stream is still good after errOversized.
func readRPC(r *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if size > math.MaxInt32 {
		return nil, fmt.Errorf("%w: an RPC claims %d bytes", errMalformed, size)
	}
	if size > maxRPCSize {
		if _, err := r.Discard(int(size)); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%w: an RPC of %d bytes, the limit is %d", errOversized, size, maxRPCSize)
	}
	rpc := make([]byte, size)
	_, err = io.ReadFull(r, rpc)
	return rpc, err
}

// publishFrame returns the RPC that publishes one message, behind its length.
func publishFrame(envelope []byte) []byte {
	size := protowire.SizeTag(fieldPublish) + protowire.SizeBytes(len(envelope))
	frame := make([]byte, 0, protowire.SizeBytes(size))
	return appendField(protowire.AppendVarint(frame, uint64(size)), fieldPublish, envelope)
}

// subscribeFrame returns the RPC that subscribes to a topic, behind its length.
func subscribeFrame(topic string) []byte {
	opts := protowire.AppendTag(nil, fieldSubscribe, protowire.VarintType)
	opts = protowire.AppendVarint(opts, protowire.EncodeBool(true))
	opts = appendField(opts, fieldTopicID, []byte(topic))
	return protowire.AppendBytes(nil, appendField(nil, fieldSubscription, opts))
}

// parseSubscription decodes a SubOpts.
func parseSubscription(encoded []byte) (topic string, subscribe bool, err error) {
	err = eachField(encoded, func(f field) error {
		switch {
		case f.number == fieldSubscribe && f.kind == protowire.VarintType:
			subscribe = protowire.DecodeBool(f.varint)
		case f.number == fieldTopicID && f.kind == protowire.BytesType:
			topic = string(f.bytes)
		}
		return nil
	})
	return topic, subscribe, err
}

// field is one field of a protobuf message.
type field struct {
	number protowire.Number
	kind   protowire.Type
	value  []byte // as encoded, after the tag
	bytes  []byte // the value, if kind is BytesType
	varint uint64 // the value, if kind is VarintType
}

// eachField visits the fields of a message until one of them is an error.
func eachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return fmt.Errorf("%w: %w", errMalformed, protowire.ParseError(size))
		}
		if number > protowire.MaxValidNumber { // protowire allows more than a message may have
			return fmt.Errorf("%w: field number %d", errMalformed, number)
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		f := field{number: number, kind: kind, value: message[tagSize:size]}
		switch kind {
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(f.value)
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(f.value)
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// appendField appends a byte string field, unless value is nil.
func appendField(b []byte, number protowire.Number, value []byte) []byte {
	if value == nil {
		return b
	}
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}
