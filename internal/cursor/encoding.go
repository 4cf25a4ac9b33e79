package cursor

import (
	"bytes"
	"container/list"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	magic   = "gcur"
	version = 1
	maxSize = 2 << 20
)

// A Tag names a topic in a cursor.
type Tag [8]byte

// TagOf returns the tag of the topic whose messages are signed under a name.
func TagOf(name string) Tag {
	sum := sha256.Sum256([]byte(name))
	return Tag(sum[:])
}

// The fixed parts of the encoding, big-endian.
type (
	head struct {
		Topic               Tag
		Since, Heard, CutAt int64
	}
	tail struct {
		Epoch, Seq uint64
		Born       int64
	}
)

// Encode returns the position as bytes. Unless unread is zero, that source is put back to its Seq.
func (p *Position) Encode(topic Tag, unread Mark) []byte {
	out := append(append(make([]byte, 0, 41+63*p.Len()), magic...), version)
	out = append(out, topic[:]...)
	heard := p.Heard
	if el := p.marks[unread.Source]; el != nil && el.Value.(*Mark).Born.Before(heard) {
		heard = later(p.Since, el.Value.(*Mark).Born) // A slow reader's batch may be far older than its node's last news.
	}
	since := heard.Add(-Slack) // What may still be on its way is not given up.
	if p.waived.Before(since) {
		since = p.waived
	}
	for _, t := range [...]time.Time{later(p.Since, since), heard, p.cutAt} {
		out = appendTime(out, t)
	}
	for m := range p.Marks() {
		if m.Source == unread.Source {
			m.Seq = unread.Seq
		}
		out = append(append(out, byte(len(m.Publisher))), m.Publisher...)
		out = appendTime(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, m.Epoch), m.Seq), m.Born)
	}
	return binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
}

func appendTime(out []byte, t time.Time) []byte {
	if t.IsZero() {
		return binary.BigEndian.AppendUint64(out, 0)
	}
	return binary.BigEndian.AppendUint64(out, uint64(t.UnixMicro()))
}

func timeOf(micro int64) time.Time {
	if micro == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micro)
}

var errDamaged = errors.New("the cursor is damaged")

// Decode undoes Encode.
func Decode(topic Tag, encoded []byte) (p Position, err error) {
	rest, ok := bytes.CutPrefix(encoded, []byte(magic))
	if !ok || len(rest) < 1+crc32.Size || len(encoded) > maxSize {
		return p, fmt.Errorf("%w, or is no cursor", errDamaged)
	}
	end := len(encoded) - crc32.Size
	if crc32.ChecksumIEEE(encoded[:end]) != binary.BigEndian.Uint32(encoded[end:]) {
		return p, fmt.Errorf("%w: its checksum does not match", errDamaged)
	}
	if rest[0] != version {
		return p, fmt.Errorf("the cursor has version %d, and this release reads version %d: use a newer one", rest[0], version)
	}
	var h head
	r := bytes.NewBuffer(encoded[len(magic)+1 : end])
	if binary.Read(r, binary.BigEndian, &h) != nil || h.Heard < h.Since {
		return p, errDamaged
	}
	if h.Topic != topic {
		return p, errors.New("the cursor is another topic's, or was taken under another WithSecret")
	}
	p = Position{Since: timeOf(h.Since), Heard: timeOf(h.Heard), cutAt: timeOf(h.CutAt), marks: map[batch.Source]*list.Element{}, order: list.New()}
	for r.Len() > 0 {
		var t tail
		publisher := peer.ID(r.Next(int(r.Next(1)[0])))
		err := binary.Read(r, binary.BigEndian, &t)
		m := &Mark{batch.Source{Publisher: publisher, Epoch: t.Epoch}, t.Seq, timeOf(t.Born)}
		if err != nil || publisher == "" || t.Seq > batch.MaxSeq || p.marks[m.Source] != nil || p.Len() == MaxSources {
			return Position{}, errDamaged
		}
		p.marks[m.Source] = p.order.PushBack(m)
	}
	return p, nil
}
