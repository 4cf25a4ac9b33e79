package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of pubsub's Message.
const (
	fieldFrom protowire.Number = iota + 1
	fieldData
	fieldSeqno
	fieldTopic
	fieldSignature
	fieldKey
)

const (
	signaturePrefix = "libp2p-pubsub:"
	seqnoSize       = 8
)

var (
	errMalformed = errors.New("malformed pubsub message")
	errUnsigned  = errors.New("unsigned pubsub message")
	errForged    = errors.New("forged pubsub message")
)

// envelope is a pubsub Message, whose slices point into its encoding. A nil
// field is absent, which the signature tells apart from an empty one.
type envelope struct {
	from, data, seqno, topic, signature, key []byte

	unknown []byte // fields of later versions, which are signed too
}

// seal returns the encoding of a message signed by author.
func seal(author peer.ID, key crypto.PrivKey, topic string, seqno uint64, data []byte) ([]byte, error) {
	if data == nil {
		data = []byte{}
	}
	e := envelope{
		from:  []byte(author),
		data:  data,
		seqno: binary.BigEndian.AppendUint64(nil, seqno),
		topic: []byte(topic),
	}
	signed := e.signedBytes()
	signature, err := key.Sign(signed)
	if err != nil {
		return nil, err
	}
	encoded := appendField(signed[len(signaturePrefix):], fieldSignature, signature)
	if _, err := author.ExtractPublicKey(); err == nil {
		return encoded, nil
	}
	public, err := crypto.MarshalPublicKey(key.GetPublic())
	if err != nil {
		return nil, err
	}
	return appendField(encoded, fieldKey, public), nil
}

// parseEnvelope decodes a message as go-libp2p-pubsub does, without verifying it:
// the last of a repeated field counts, and an unknown field gets its shortest tag.
// It refuses what would cost a stream, here or in another pubsub implementation.
func parseEnvelope(encoded []byte) (*envelope, error) {
	e := new(envelope)
	known := [...]*[]byte{
		fieldFrom: &e.from, fieldData: &e.data, fieldSeqno: &e.seqno,
		fieldTopic: &e.topic, fieldSignature: &e.signature, fieldKey: &e.key,
	}
	err := eachField(encoded, func(f field) error {
		switch {
		case f.number <= fieldKey && f.kind == protowire.BytesType:
			*known[f.number] = f.bytes
		case f.number <= fieldKey:
			return fmt.Errorf("%w: field %d is not a byte string", errMalformed, f.number)
		case f.kind == protowire.StartGroupType,
			f.kind == protowire.BytesType && len(f.value) != protowire.SizeBytes(len(f.bytes)):
			// Decoders disagree on these, and the signature forbids rewriting them.
			return fmt.Errorf("%w: field %d is a group, or has a padded length", errMalformed, f.number)
		default:
			e.unknown = append(protowire.AppendTag(e.unknown, f.number, f.kind), f.value...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if n := e.overhead(); n > maxOverhead {
		return nil, fmt.Errorf("%w: %d bytes besides the payload, the limit is %d", errOversized, n, maxOverhead)
	}
	return e, nil
}

// size is the length of what encode returns.
func (e *envelope) size() int {
	size := len(e.unknown)
	for _, value := range [...][]byte{e.from, e.data, e.seqno, e.topic, e.signature, e.key} {
		if value != nil {
			size += 1 + protowire.SizeBytes(len(value))
		}
	}
	return size
}

// overhead is how much of the RPC that publishes e pubsub counts as control data.
func (e *envelope) overhead() int {
	size := protowire.SizeTag(fieldPublish) + protowire.SizeBytes(e.size())
	if e.data != nil {
		size -= protowire.SizeBytes(len(e.data))
	}
	return size
}

// encode returns the message as a pubsub node would relay it. We pass on only
// this form, since the one that we got may hold bytes that nothing has checked.
func (e *envelope) encode() []byte { return e.appendTo(make([]byte, 0, e.size())) }

func (e *envelope) appendTo(b []byte) []byte {
	b = appendField(b, fieldFrom, e.from)
	b = appendField(b, fieldData, e.data)
	b = appendField(b, fieldSeqno, e.seqno)
	b = appendField(b, fieldTopic, e.topic)
	b = appendField(b, fieldSignature, e.signature)
	b = appendField(b, fieldKey, e.key)
	return append(b, e.unknown...)
}

// signedBytes encodes the fields afresh, as pubsub nodes do before they verify,
// so that we accept no message that they would hold against us.
func (e *envelope) signedBytes() []byte {
	const spare = 128 // for the prefix, and the signature that seal appends
	bare := *e
	bare.signature, bare.key = nil, nil
	return bare.appendTo(append(make([]byte, 0, bare.size()+spare), signaturePrefix...))
}

// verify returns nil if the peer that the message names has signed it.
func (e *envelope) verify() error {
	if len(e.signature) == 0 {
		return errUnsigned
	}
	if len(e.seqno) != seqnoSize {
		return fmt.Errorf("%w: its sequence number has %d bytes, not %d", errMalformed, len(e.seqno), seqnoSize)
	}
	author, err := peer.IDFromBytes(e.from)
	if err != nil {
		return fmt.Errorf("%w: its author is not a peer ID", errMalformed)
	}
	var key crypto.PubKey
	if e.key == nil {
		key, err = author.ExtractPublicKey()
	} else {
		key, err = crypto.UnmarshalPublicKey(e.key)
	}
	if err != nil || !author.MatchesPublicKey(key) {
		return fmt.Errorf("%w: it lacks the public key of %s", errForged, author)
	}
	if ok, err := key.Verify(e.signedBytes(), e.signature); err != nil || !ok {
		return fmt.Errorf("%w: the signature is not that of %s", errForged, author)
	}
	return nil
}

// sequence returns the sequence number of a verified message.
func (e *envelope) sequence() uint64 { return binary.BigEndian.Uint64(e.seqno) }

// id stands for pubsub's default message ID, the author and sequence number.
func (e *envelope) id() messageID {
	h := sha256.New()
	h.Write(e.from)
	h.Write(e.seqno)
	return messageID(h.Sum(nil))
}
