// Package report is the JSON document that package status writes and the command reads.
// docs/status.md describes each field. Fields are only ever added.
package report

import "time"

// Format marks a Document, and changes only if a field changes its meaning.
const Format = "gossip-status/1"

// No Document has as many as MaxSize bytes, or MaxTokens names, values and brackets.
const (
	MaxSize   = 32 << 20
	MaxTokens = 1 << 19
)

// A Document is the status of one node.
type Document struct {
	Format    string    `json:"format"`
	Time      time.Time `json:"time"`
	Node      string    `json:"node"`
	Addresses []string  `json:"addresses"`
	Summary   string    `json:"summary"`
	Closed    bool      `json:"closed"`
	Alone     int       `json:"alone"`
	Topics    []Topic   `json:"topics"`
	Omitted   int       `json:"topics_omitted,omitzero"`
}

// A Topic is the root's Status.
type Topic struct {
	Name              string      `json:"name"`
	NameBase64        []byte      `json:"name_base64,omitzero"`
	Summary           string      `json:"summary"`
	Private           bool        `json:"private"`
	Leaving           bool        `json:"leaving"`
	Role              string      `json:"role"`
	Alone             *Problem    `json:"alone,omitzero"`
	Links             int         `json:"links"`
	Contacts          int         `json:"contacts"`
	Unconfirmed       uint64      `json:"unconfirmed"`
	Peers             []Peer      `json:"peers"`
	PeersOmitted      int         `json:"peers_omitted,omitzero"`
	Publishers        []Publisher `json:"publishers"`
	PublishersOmitted int         `json:"publishers_omitted,omitzero"`
	Readers           []Reader    `json:"readers"`
	ReadersOmitted    int         `json:"readers_omitted,omitzero"`
}

// A Problem is the root's.
type Problem struct {
	Cause string    `json:"cause"`
	Peer  string    `json:"peer,omitzero"`
	Time  time.Time `json:"time,omitzero"`
	Error string    `json:"error"`
}

// A Peer is the root's PeerStatus.
type Peer struct {
	ID           string    `json:"id"`
	State        string    `json:"state"`
	Bootstrap    bool      `json:"bootstrap"`
	Since        time.Time `json:"since,omitzero"`
	Addresses    []string  `json:"addresses"`
	RoundTripMS  float64   `json:"round_trip_ms,omitzero"`
	Standing     float64   `json:"standing"`
	QueuedFrames int       `json:"queued_frames"`
	QueuedBytes  int64     `json:"queued_bytes"`
	LastError    *Problem  `json:"last_error,omitzero"`
	NextRetry    time.Time `json:"next_retry,omitzero"`
}

// A Publisher is the root's PublisherStatus.
type Publisher struct {
	ID        string    `json:"id"`
	Epoch     string    `json:"epoch"` // in hex: many parsers round 64-bit numbers
	Delivered uint64    `json:"delivered"`
	Latest    uint64    `json:"latest"`
	Read      uint64    `json:"read"`
	Via       string    `json:"via,omitzero"`
	Active    time.Time `json:"active"`
}

// A Reader is the root's ReaderStatus.
type Reader struct {
	State   string  `json:"state"`
	Unread  uint64  `json:"unread"`
	Missed  uint64  `json:"missed"`
	DelayMS float64 `json:"delay_ms"`
}
