package bridge

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// Subscription reads a bridged topic, with the events of a [gossip.Subscription].
//
// Each message comes once, however many gateways brought it, in the form that
// [Unwrap] returns. A payload that is not a valid envelope becomes a gap with
// the reason [gossip.GapRejected]. A gap names the member that published in the
// swarm, which may be a gateway; another gateway may have brought what it counts.
type Subscription struct {
	inner *gossip.Subscription
	seen  seenSet
}

// Next is [gossip.Subscription.Next].
func (s *Subscription) Next(ctx context.Context) (gossip.Event, error) {
	for {
		event, err := s.inner.Next(ctx)
		carrier, ok := event.(*gossip.Message)
		if !ok {
			return event, err
		}
		e, err := carried(carrier)
		if err == nil {
			err = s.seen.admit(e)
		}
		switch {
		case err == nil:
			return unwrapped(carrier, e), nil
		case !errors.Is(err, errDuplicate):
			return &gossip.Gap{From: carrier.From, Epoch: carrier.Epoch, Count: 1, Reason: gossip.GapRejected}, nil
		}
	}
}

// Events is [gossip.Subscription.Events].
func (s *Subscription) Events(ctx context.Context) iter.Seq2[gossip.Event, error] {
	return func(yield func(gossip.Event, error) bool) {
		for {
			event, err := s.Next(ctx)
			if errors.Is(err, gossip.ErrClosed) || !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Cursor is [gossip.Subscription.Cursor], for a [gossip.WithResume] in [Join]. It is a position
// in the swarm, so a message that two gateways brought may come once on each side of it.
func (s *Subscription) Cursor() gossip.Cursor { return s.inner.Cursor() }

// Close is [gossip.Subscription.Close].
func (s *Subscription) Close() { s.inner.Close() }

// Unwrap verifies the pubsub message that m carries, and returns it: From is
// its author, Seq its pubsub sequence number, Topic and Data are its own, and
// Epoch is zero. Time stays that of m, so it is a gateway's for a message from
// pubsub. A [Subscription] unwraps by itself; Unwrap is for validators.
func Unwrap(m *gossip.Message) (*gossip.Message, error) {
	e, err := carried(m)
	if err != nil {
		return nil, err
	}
	if err := e.verify(); err != nil {
		return nil, err
	}
	return unwrapped(m, e), nil
}

// carried returns the envelope in a message of the swarm, unverified.
func carried(carrier *gossip.Message) (*envelope, error) {
	if len(carrier.Data) > maxEnvelopeSize {
		return nil, fmt.Errorf("%w: %d bytes, the limit is %d", errOversized, len(carrier.Data), maxEnvelopeSize)
	}
	e, err := parseEnvelope(carrier.Data)
	if err != nil {
		return nil, err
	}
	if namespace+string(e.topic) != carrier.Topic {
		return nil, fmt.Errorf("%w: it does not belong in %q", errMalformed, carrier.Topic)
	}
	return e, nil
}

func unwrapped(carrier *gossip.Message, verified *envelope) *gossip.Message {
	return &gossip.Message{
		Topic:        string(verified.topic),
		From:         peer.ID(verified.from),
		ReceivedFrom: carrier.ReceivedFrom,
		Seq:          verified.sequence(),
		Time:         carrier.Time,
		Data:         slices.Clip(verified.data), // or an append would overwrite the envelope
	}
}
