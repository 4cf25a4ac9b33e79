package bridge_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-msgio"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const floodsubID = "/floodsub/1.0.0"

// The fields of a pubsub Message. These tests share no code with the bridge.
const (
	from protowire.Number = iota + 1
	data
	seqno
	topic
	signature
	key
)

// fields is a protobuf message whose fields are all byte strings.
type fields map[protowire.Number][]byte

func (m fields) encode() (b []byte) {
	for _, number := range slices.Sorted(maps.Keys(m)) {
		b = protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), m[number])
	}
	return b
}

// decode keeps the last value of each byte string field.
func decode(b []byte) fields {
	m := fields{}
	for len(b) > 0 {
		number, kind, size := protowire.ConsumeField(b)
		if kind == protowire.BytesType {
			m[number], _ = protowire.ConsumeBytes(b[protowire.SizeTag(number):])
		}
		b = b[size:]
	}
	return m
}

func (m fields) with(number protowire.Number, value []byte) fields {
	m = maps.Clone(m)
	if m[number] = value; value == nil {
		delete(m, number)
	}
	return m
}

func (m fields) signedBytes() []byte {
	return append([]byte("libp2p-pubsub:"), m.with(signature, nil).with(key, nil).encode()...)
}

func (m fields) signedBy(t *testing.T, k crypto.PrivKey) fields {
	return m.with(signature, must(k.Sign(m.signedBytes()))(t))
}

// arrival is a message that a floodPeer has received.
type arrival struct {
	fields
	at time.Time
}

// floodPeer is a floodsub node that sends what it is told, and relays nothing.
type floodPeer struct {
	*testutil.Host
	t     *testing.T
	seqno uint64

	mu       sync.Mutex
	out      map[peer.ID]network.Stream
	in       map[peer.ID]network.Stream
	arrivals []arrival
}

// newFloodPeer returns a peer that answers each stream with one of its own, on
// which it subscribes to topics.
func newFloodPeer(t *testing.T, h *testutil.Host, topics ...string) *floodPeer {
	p := &floodPeer{Host: h, t: t, out: map[peer.ID]network.Stream{}, in: map[peer.ID]network.Stream{}}
	h.SetStreamHandler(floodsubID, func(s network.Stream) {
		defer s.Close()
		id := s.Conn().RemotePeer()
		p.mu.Lock()
		p.in[id] = s
		answered := p.out[id] != nil
		p.mu.Unlock()
		if !answered && p.open(id, topics...) != nil {
			return
		}
		for r := msgio.NewVarintReaderSize(s, 1<<20); ; {
			rpc, err := r.ReadMsg()
			if err != nil {
				return
			}
			if m, ok := decode(rpc)[2]; ok {
				p.mu.Lock()
				p.arrivals = append(p.arrivals, arrival{decode(m), time.Now()})
				p.mu.Unlock()
			}
		}
	})
	return p
}

// open starts a stream to a gateway, in place of any earlier one.
func (p *floodPeer) open(gateway peer.ID, topics ...string) error {
	s, err := p.NewStream(p.t.Context(), gateway, floodsubID)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.out[gateway] = s
	p.mu.Unlock()
	var rpc []byte
	for _, name := range topics {
		rpc = append(rpc, subscription(name, true)...)
	}
	return msgio.NewVarintWriter(s).WriteMsg(rpc)
}

// subscription returns an RPC that starts or ends a subscription.
func subscription(name string, subscribe bool) []byte {
	opts := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), protowire.EncodeBool(subscribe))
	return fields{1: append(opts, fields{2: []byte(name)}.encode()...)}.encode()
}

// message returns the peer's next signed message.
func (p *floodPeer) message(name, text string) fields {
	p.seqno++
	m := fields{from: []byte(p.ID()), data: []byte(text), seqno: binary.BigEndian.AppendUint64(nil, p.seqno), topic: []byte(name)}
	return m.signedBy(p.t, p.Peerstore().PrivKey(p.ID()))
}

// send publishes messages to every gateway.
func (p *floodPeer) send(messages ...fields) {
	p.t.Helper()
	for _, m := range messages {
		p.sendRPC(fields{2: m.encode()}.encode())
	}
}

func (p *floodPeer) sendRPC(rpc []byte) {
	p.t.Helper()
	p.mu.Lock()
	streams := slices.Collect(maps.Values(p.out))
	p.mu.Unlock()
	for _, s := range streams {
		check(p.t, msgio.NewVarintWriter(s).WriteMsg(rpc))
	}
}

func (p *floodPeer) received() []arrival {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.arrivals)
}

// await returns what has arrived, once that is exactly n messages.
func (p *floodPeer) await(n int) []arrival {
	p.t.Helper()
	eventually(p.t, "messages at the pubsub peer", n, func() int { return len(p.received()) })
	return p.received()
}
