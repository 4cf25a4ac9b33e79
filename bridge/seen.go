package bridge

import (
	"errors"
	"sync"
)

// seenCapacity is how many of the latest messages are sure to be remembered.
const seenCapacity = 1 << 16

var errDuplicate = errors.New("duplicate pubsub message")

type messageID [16]byte

// seenSet remembers the latest message IDs in two generations, so that
// forgetting needs neither a clock nor a list. Only verified messages may be
// added, or a forgery would suppress the real one. The zero value is empty.
type seenSet struct {
	mu         sync.Mutex
	young, old map[messageID]struct{}
}

func (s *seenSet) has(id messageID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasLocked(id)
}

func (s *seenSet) hasLocked(id messageID) bool {
	_, young := s.young[id]
	_, old := s.old[id]
	return young || old
}

// add reports whether id is new.
func (s *seenSet) add(id messageID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasLocked(id) {
		return false
	}
	if s.young == nil || len(s.young) == seenCapacity {
		s.young, s.old = make(map[messageID]struct{}), s.young
	}
	s.young[id] = struct{}{}
	return true
}

// admit verifies e and remembers it, or returns errDuplicate. A duplicate is
// not worth verifying, since it is dropped either way.
func (s *seenSet) admit(e *envelope) error {
	id := e.id()
	if s.has(id) {
		return errDuplicate
	}
	if err := e.verify(); err != nil {
		return err
	}
	if !s.add(id) {
		return errDuplicate
	}
	return nil
}
