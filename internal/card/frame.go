package card

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	version = 1
	// MaxFrame is the size of the largest frame.
	MaxFrame = 16 << 10
	// Buckets is how many parts a list has, by tag, so that two can be mended in part.
	Buckets = 64

	maxKey, maxSignature = 2048, 1024 // RSA's, at libp2p's limit of 8192 bits
	maxPeerID            = 64
	stampSize            = 8 + 1 + len(Link{})
)

// The kinds of item in a frame.
const (
	kindNews = iota + 1
	kindListed
	kindStamps
	kindAsk
)

// ErrVersion says that a frame is of a version that we do not know.
var ErrVersion = errors.New("unknown version")

// A Header is the sender's state. Every frame has it, and a beacon has nothing else.
type Header struct {
	// Roll is the latest roll that the sender knows of, and Floor the latest that has closed.
	Roll, Floor uint64
	Neighbors   uint64
	Digest      uint64 // of its list
}

// An Ask has one neighbour list the buckets in which it differs from Digests.
type Ask struct {
	To      peer.ID
	Digests [Buckets]uint32
}

// A Frame is what a member tells its neighbours.
type Frame struct {
	Header
	News   []Stamped // to be passed on
	Stamps []Stamp   // likewise
	Listed []Stamped // in answer to an Ask
	Ask    *Ask
}

// Size returns about how many bytes the card takes in a frame.
func (c *Card) Size() int { return len(c.body) + len(c.signature) + stampSize }

// Encode returns the frame in as many parts of up to MaxFrame as it takes, each a frame itself.
func (f *Frame) Encode() [][]byte {
	header := []byte{version}
	for _, n := range []uint64{f.Roll, f.Floor, f.Neighbors} {
		header = binary.AppendUvarint(header, n)
	}
	header = slices.Clip(binary.BigEndian.AppendUint64(header, f.Digest))
	parts := [][]byte{header}
	add := func(kind byte, item []byte) {
		if len(parts[len(parts)-1])+1+binary.MaxVarintLen16+len(item) > MaxFrame {
			parts = append(parts, header)
		}
		last := &parts[len(parts)-1]
		*last = appendBytes(append(*last, kind), item)
	}
	for _, s := range f.News {
		add(kindNews, s.encode())
	}
	for stamps := range slices.Chunk(f.Stamps, 128) {
		var b []byte
		for _, s := range stamps {
			b = s.appendLink(binary.BigEndian.AppendUint64(b, uint64(s.Tag)))
		}
		add(kindStamps, b)
	}
	for _, s := range f.Listed {
		add(kindListed, s.encode())
	}
	if f.Ask != nil {
		b := appendBytes(nil, []byte(f.Ask.To))
		for _, digest := range f.Ask.Digests {
			b = binary.BigEndian.AppendUint32(b, digest)
		}
		add(kindAsk, b)
	}
	return parts
}

func appendBytes(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

func (s Stamp) appendLink(b []byte) []byte { return append(append(b, s.Step), s.Link[:]...) }

func (s Stamped) encode() []byte {
	return s.Stamp.appendLink(appendBytes(appendBytes(make([]byte, 0, s.Size()), s.body), s.signature))
}

func (c *Card) appendBody(b, key []byte) []byte {
	var left byte
	if c.Left {
		left = 1
	}
	b = binary.AppendUvarint(binary.AppendUvarint(appendBytes(b, key), c.Roll), c.Seq)
	b = binary.BigEndian.AppendUint64(append(b, left), uint64(c.Witness))
	return appendBytes(append(b, c.anchor[:]...), c.Meta)
}

// Decode reads a frame, and keeps no reference to data. It checks no signature or stamp.
func Decode(data []byte) (*Frame, error) {
	if len(data) > 0 && data[0] != version {
		return nil, ErrVersion
	}
	if len(data) > MaxFrame {
		return nil, fmt.Errorf("a frame of %d bytes, the limit is %d", len(data), MaxFrame)
	}
	r := &reader{rest: data}
	r.take(1)
	f := &Frame{Header: Header{Roll: r.number(), Floor: r.number(), Neighbors: r.number(), Digest: r.fixed()}}
	for r.more() {
		kind, item := r.take(1)[0], &reader{rest: r.bytes(MaxFrame)}
		switch kind { // Later versions may add kinds.
		case kindNews:
			f.News = append(f.News, item.stamped())
		case kindListed:
			f.Listed = append(f.Listed, item.stamped())
		case kindStamps:
			for item.more() {
				f.Stamps = append(f.Stamps, item.stamp(Tag(item.fixed())))
			}
		case kindAsk:
			f.Ask = &Ask{To: peer.ID(item.bytes(maxPeerID))}
			for i := range f.Ask.Digests {
				f.Ask.Digests[i] = binary.BigEndian.Uint32(item.take(4))
			}
		}
		r.fail(item.err)
	}
	if r.err != nil {
		return nil, r.err
	}
	return f, nil
}

var errShort = errors.New("a field is cut short")

// A reader yields zeros after its first error.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) more() bool { return len(r.rest) > 0 }

func (r *reader) fail(err error) {
	if r.err == nil && err != nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail(errShort)
		return make([]byte, n)
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) fixed() uint64 { return binary.BigEndian.Uint64(r.take(8)) }

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail(errShort)
		return 0
	}
	r.take(size)
	return n
}

func (r *reader) bytes(limit uint64) []byte {
	size := r.number()
	if size > limit {
		r.fail(fmt.Errorf("a field of %d bytes, the limit is %d", size, limit))
		return nil
	}
	return r.take(int(size))
}

func (r *reader) stamp(tag Tag) Stamp {
	return Stamp{Tag: tag, Step: r.take(1)[0], Link: Link(r.take(len(Link{})))}
}

func (r *reader) stamped() Stamped {
	c := &Card{body: slices.Clone(r.bytes(maxKey + 2*MaxMeta)), signature: slices.Clone(r.bytes(maxSignature))}
	c.Tag = tagOf(c.body)
	body := &reader{rest: c.body}
	key := body.bytes(maxKey)
	c.Roll, c.Seq, c.Left, c.Witness = body.number(), body.number(), body.take(1)[0] != 0, Mark(body.fixed())
	c.anchor, c.Meta = Link(body.take(len(Link{}))), body.bytes(MaxMeta)
	err := body.err
	if err == nil {
		c.key, err = crypto.UnmarshalPublicKey(key)
	}
	if err == nil {
		c.Owner, err = peer.IDFromPublicKey(c.key)
	}
	r.fail(err)
	return Stamped{c, r.stamp(c.Tag)}
}
