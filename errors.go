package gossip

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
)

// These errors come wrapped. Test for them with [errors.Is].
var (
	// ErrClosed says that the node, the topic handle or the subscription has ended.
	ErrClosed = errors.New("closed")
	// ErrTooLarge says that a payload exceeds [WithMaxMessageSize].
	ErrTooLarge = errors.New("message too large")
	// ErrRejected says that our own validator refused a message.
	ErrRejected = errors.New("message rejected")
	// ErrUndelivered says that no neighbour has confirmed a message. It may have
	// arrived all the same.
	ErrUndelivered = errors.New("message undelivered")
)

// UndeliveredError counts the messages of a topic that no neighbour has
// confirmed. It matches [ErrUndelivered].
type UndeliveredError struct {
	Topic string
	Count uint64
}

func (e *UndeliveredError) Error() string {
	if e.Count == 1 {
		return fmt.Sprintf("1 message on %q undelivered", e.Topic)
	}
	return fmt.Sprintf("%d messages on %q undelivered", e.Count, e.Topic)
}

// Is reports whether target is [ErrUndelivered].
func (e *UndeliveredError) Is(target error) bool { return target == ErrUndelivered }

// Why we end a stream. Any other error is a failure of the stream itself.
var (
	errStalled   = errors.New("peer owes an answer and has moved no bytes")
	errViolation = errors.New("protocol violation")
	errReplaced  = errors.New("stream replaced")
	errResetPeer = errors.New("stream reset by ResetPeer")
	errBlocked   = errors.New("peer is blocked")
	errShutdown  = errors.New("node is shutting down")
	errPenalised = errors.New("peer must wait before it opens another stream")
	errLimited   = errors.New("peer is reachable only through a limited connection, see WithLimitedConns")
	errResources = errors.New("resource manager refused")
)

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errViolation, fmt.Errorf(format, args...))
}

// resetCode is what the peer is told of why its stream was reset.
func resetCode(err error) network.StreamErrorCode {
	switch {
	case errors.Is(err, errViolation):
		return network.StreamProtocolViolation
	case errors.Is(err, errReplaced):
		return network.StreamSupplanted
	case errors.Is(err, errBlocked), errors.Is(err, errLimited):
		return network.StreamGated
	case errors.Is(err, errShutdown):
		return network.StreamShutdown
	case errors.Is(err, errPenalised):
		return network.StreamRateLimited
	case errors.Is(err, errResources):
		return network.StreamResourceLimitExceeded
	}
	return network.StreamNoError
}

// A causeError explains another error by a peer's failure. The text is quoted,
// since a peer may have chosen some of it. Only a stream's reset shows through
// Unwrap: a dial's deadline must not pass for the caller's.
type causeError struct{ cause error }

func (e causeError) Error() string { return fmt.Sprintf("last failure: %q", e.cause.Error()) }

func (e causeError) Unwrap() error {
	if reset, ok := errors.AsType[*network.StreamError](e.cause); ok {
		return reset
	}
	return nil
}
