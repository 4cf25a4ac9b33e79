// Package framing puts messages on one libp2p stream and takes them off, within
// the resource manager's limits, and watches that the peer makes progress.
//
// It knows no peer, topic or handshake, and never ends the stream.
package framing

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// serviceName is what the resource manager knows our streams by.
const serviceName = "libp2p.gossip"

// An Owner hears from a stream's watchdog, on a timer's goroutine with no lock held.
type Owner interface {
	// ProgressDue asks for a Progress with the figure of [Watchdog.BytesRead].
	ProgressDue()
	// Stalled is called once at most.
	Stalled(cause error)
}

// Config is what a Stream is made with.
type Config struct {
	Tasks          *task.Group
	Timeout        time.Duration
	MaxMessageSize int
	// Starved has a frame that the resource manager refuses read without its larger
	// payloads. Otherwise the stream fails, so that the frame comes again whole.
	Starved bool
	// Checked is the [wire.Decoder]'s. It is called on the reader.
	Checked func(signer peer.ID)
}

// A Stream has one goroutine that uses In, and one that uses Out.
type Stream struct {
	In       Reader
	Out      Writer
	Watchdog Watchdog
}

// New charges raw to our service. The caller resets it if that fails.
func New(raw network.Stream, cfg Config, owner Owner) (*Stream, error) {
	err := raw.Scope().SetService(serviceName)
	if err == nil {
		// The scope releases it when the stream ends.
		err = raw.Scope().ReserveMemory(readBufferSize+reservedFrame, network.ReservationPriorityAlways)
	}
	if errors.Is(err, network.ErrResourceLimitExceeded) {
		return nil, fmt.Errorf("%w a stream: %w", fault.ErrResources, err)
	} else if err != nil {
		return nil, err
	}
	frame := wire.MaxFrameSize(cfg.MaxMessageSize)
	s := &Stream{Watchdog: Watchdog{tasks: cfg.Tasks, timeout: cfg.Timeout, frame: frame, owner: owner}}
	s.In = Reader{source: streamSource{raw: raw, dog: &s.Watchdog}, starved: cfg.Starved}
	s.In.decoder.Checked = cfg.Checked
	s.In.buffered = bufio.NewReaderSize(&s.In.source, readBufferSize)
	circuit, _ := raw.Conn().Stat().Extra[client.StatLimitData].(uint64)
	s.Out = Writer{raw: raw, dog: &s.Watchdog, budget: int(min(circuit/2, math.MaxInt32))}
	return s, nil
}
