// Package fault names the reasons for which we end a stream, and says what the
// peer and the log are told of each. It holds no state of a node but the log's allowance and counts.
package fault

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
)

// Why we end a stream. Any other error is a failure of the stream itself.
var (
	ErrStalled     = errors.New("peer owes an answer and has moved no bytes")
	ErrViolation   = errors.New("protocol violation")
	ErrReplaced    = errors.New("stream replaced")
	ErrResetPeer   = errors.New("stream reset by ResetPeer")
	ErrBlocked     = errors.New("peer is blocked")
	ErrShutdown    = errors.New("node is shutting down")
	ErrPenalised   = errors.New("peer must wait before it opens another stream")
	ErrLimited     = errors.New("peer is reachable only through a limited connection, see WithLimitedConns")
	ErrResources   = errors.New("resource manager refused")
	ErrDuplicateID = errors.New("two live hosts have one peer ID: each needs a key of its own")
	ErrFrameMemory = fmt.Errorf("%w memory", ErrResources)
)

// codeDuplicateID is in the range that libp2p leaves to applications.
const codeDuplicateID network.StreamErrorCode = 0x10000

// Translate adds to a peer's reset the reason that its code stands for, if libp2p has no name for that.
func Translate(err error) error {
	if reset, ok := errors.AsType[*network.StreamError](err); ok && reset.Remote && reset.ErrorCode == codeDuplicateID {
		return fmt.Errorf("the peer says that %w (%w)", ErrDuplicateID, err)
	}
	return err
}

// Violation returns an error that matches ErrViolation.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrViolation, fmt.Errorf(format, args...))
}

// ResetCode is what the peer is told of why its stream was reset.
func ResetCode(err error) network.StreamErrorCode {
	switch {
	case errors.Is(err, ErrViolation):
		return network.StreamProtocolViolation
	case errors.Is(err, ErrDuplicateID):
		return codeDuplicateID
	case errors.Is(err, ErrReplaced):
		return network.StreamSupplanted
	case errors.Is(err, ErrBlocked), errors.Is(err, ErrLimited):
		return network.StreamGated
	case errors.Is(err, ErrShutdown):
		return network.StreamShutdown
	case errors.Is(err, ErrPenalised):
		return network.StreamRateLimited
	case errors.Is(err, ErrResources):
		return network.StreamResourceLimitExceeded
	}
	return network.StreamNoError
}

// Explain adds why there are too few neighbours to err, if there is both.
func Explain(err, cause error) error {
	if err == nil || cause == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, causeError{cause})
}

// A causeError is quoted, since a peer may have chosen some of its text. Only a
// stream's reset shows through Unwrap: a dial's deadline must not pass for the caller's.
type causeError struct{ cause error }

func (e causeError) Error() string { return fmt.Sprintf("too few neighbours: %q", e.cause.Error()) }

func (e causeError) Is(target error) bool {
	return target == ErrDuplicateID && errors.Is(e.cause, target)
}

func (e causeError) Unwrap() error {
	if reset, ok := errors.AsType[*network.StreamError](e.cause); ok {
		return reset
	}
	return nil
}
