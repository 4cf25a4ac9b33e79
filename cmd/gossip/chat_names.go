package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// shortIDLength is how much of the end of a peer ID names a speaker on a terminal.
	shortIDLength = 8
	maxNameLength = 32
	// maxPeople is how many keys a chat remembers. Any further one is shown whole, with no name.
	maxPeople = 1 << 16
)

// parseName returns a name without stray spaces, or why it cannot be shown.
func parseName(text string) (string, error) {
	name := strings.Join(strings.Fields(strings.TrimPrefix(text, utf8BOM)), " ")
	if !utf8.ValidString(name) {
		return "", errors.New("is not UTF-8")
	}
	if length := utf8.RuneCountInString(name); length > maxNameLength {
		return "", fmt.Errorf("has %d characters, and the limit is %d", length, maxNameLength)
	}
	for _, r := range name {
		if !unicode.IsPrint(r) {
			return "", fmt.Errorf("has the unprintable character %U", r)
		}
	}
	return name, nil
}

// withName puts the key first and the name in quotes, so that whatever a name
// says, it stands behind its own key. One that --name would refuse is left out.
func withName(key string, meta []byte) string {
	if name, err := parseName(string(meta)); err == nil && name != "" {
		return key + " " + strconv.Quote(name)
	}
	return key
}

func shortID(id peer.ID) string {
	s := id.String()
	return s[max(0, len(s)-shortIDLength):]
}

// people is everyone that a chat has seen or heard. It is safe for concurrent use.
type people struct {
	mu      sync.Mutex
	byID    map[peer.ID]*person
	endings map[string]int // how many keys have each short ID
}

type person struct {
	meta   []byte
	listed bool // at any time
	spoke  time.Time
}

func newPeople() *people {
	return &people{byID: make(map[peer.ID]*person), endings: make(map[string]int)}
}

// find returns nil if there is no room for a new person. It needs the lock.
func (ps *people) find(id peer.ID) *person {
	if ps.byID[id] == nil && len(ps.byID) < maxPeople {
		ps.byID[id] = new(person)
		ps.endings[shortID(id)]++
	}
	return ps.byID[id]
}

// list notes a member's name.
func (ps *people) list(id peer.ID, meta []byte) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.find(id); p != nil {
		p.meta, p.listed = meta, true
	}
}

// speaker notes that id has spoken, and returns how to show it. A key can be
// searched for that ends like another, so keys that do are both shown whole.
func (ps *people) speaker(id peer.ID) string {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.find(id)
	if p == nil {
		return id.String()
	}
	p.spoke = time.Now()
	if short := shortID(id); ps.endings[short] == 1 {
		return withName(short, p.meta)
	}
	return withName(id.String(), p.meta)
}

// unlisted returns those who have spoken since a time, and were never on the list.
func (ps *people) unlisted(since time.Time) (ids []peer.ID) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for id, p := range ps.byID {
		if !p.listed && p.spoke.After(since) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
