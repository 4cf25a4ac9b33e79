package main

import (
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/quic-go/quic-go"
)

// A meter counts what a set of hosts send and receive. It stands in for libp2p's bandwidth
// counter, whose sweeper goroutine is global and cannot follow virtual time.
type meter struct {
	metrics.Reporter // nil: hosts call only the four Log methods

	sent, received atomic.Int64 // on streams of any protocol

	mu    sync.Mutex
	conns map[*quic.Conn]struct{} // closed ones too, since their bytes still count
}

func newMeter() *meter { return &meter{conns: make(map[*quic.Conn]struct{})} }

func (m *meter) LogSentMessage(size int64)                      { m.sent.Add(size) }
func (m *meter) LogRecvMessage(size int64)                      { m.received.Add(size) }
func (*meter) LogSentMessageStream(int64, protocol.ID, peer.ID) {}
func (*meter) LogRecvMessageStream(int64, protocol.ID, peer.ID) {}

// follow counts the packets of a QUIC host's present and future connections.
func (m *meter) follow(host network.Network) {
	add := func(_ network.Network, c network.Conn) {
		var conn *quic.Conn
		if c.As(&conn) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.conns[conn] = struct{}{}
		}
	}
	host.Notify(&network.NotifyBundle{ConnectedF: add})
	for _, c := range host.Conns() {
		add(host, c)
	}
}

// udpBytes is the UDP payload sent so far, handshakes and keep-alives included.
func (m *meter) udpBytes() (total uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for conn := range m.conns {
		total += conn.ConnectionStats().BytesSent
	}
	return total
}
