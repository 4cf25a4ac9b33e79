// Package card is what package presence sends: members' signed cards, the stamps that
// renew them, and the frames that carry both. docs/presence.md has the format.
//
// It decides nothing. Package roster does.
package card

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// MaxMeta is the most metadata that a card holds, in bytes.
	MaxMeta = 256
	// chainLength is how many rolls a card lasts, its own included. A Stamp's Step is a byte.
	chainLength = 256

	signingDomain = "libp2p-gossip-tree/presence/1"
)

// A Tag stands for one card. It is a hash of the signed part.
type Tag uint64

// A Link is one value of a card's hash chain. Only the owner knows the next.
type Link [12]byte

// A Mark stands for one node, in less room than its ID.
type Mark uint64

// MarkOf returns a node's mark.
func MarkOf(p peer.ID) Mark { return Mark(tagOf([]byte(p))) }

// A Claim is what a member says of itself.
type Claim struct {
	// Roll is the roll at the time of signing, and Seq orders the cards of one roll.
	Roll, Seq uint64
	Left      bool
	// Witness is the neighbour that is to miss the owner, or 0 for none.
	Witness Mark
	Meta    []byte
}

// A Card is a signed Claim. Its fields do not change.
type Card struct {
	Owner peer.ID
	Claim
	Tag Tag

	anchor          Link // the chain at step 0
	key             crypto.PubKey
	body, signature []byte
	verifiedFor     string // the topic
}

// A Stamp shows that a card's owner was there at the card's Roll plus Step. It has a
// sixth of the size of a card, and takes one hash to check.
type Stamp struct {
	Tag  Tag
	Step uint8
	Link Link
}

// A Stamped is a card with its latest stamp.
type Stamped struct {
	*Card
	Stamp Stamp
}

// Seen returns the last roll that the owner has answered.
func (s Stamped) Seen() uint64 { return s.Roll + uint64(s.Stamp.Step) }

// Unstamped returns the card as it was signed.
func (c *Card) Unstamped() Stamped { return Stamped{c, Stamp{Tag: c.Tag, Link: c.anchor}} }

// Follows reports whether next is the present stamp or a later one, and is genuine.
func (s Stamped) Follows(next Stamp) bool {
	link := next.Link
	for step := next.Step; step > s.Stamp.Step; step-- {
		link = before(s.Owner, step, link)
	}
	return next.Step >= s.Stamp.Step && link == s.Stamp.Link
}

// before returns the link that precedes the one at a step. The owner and the step
// make each link a puzzle of its own, so that a search cannot aim at many at once.
func before(owner peer.ID, step uint8, link Link) Link {
	sum := sha256.Sum256(append(append(append(make([]byte, 0, 64), link[:]...), step), owner...))
	return Link(sum[:])
}

// Supersedes reports whether c replaces another card of its owner. The tag breaks
// ties, so that lists agree even on an owner that signs two cards as one.
func (c *Card) Supersedes(old *Card) bool {
	return cmp.Or(cmp.Compare(c.Roll, old.Roll), cmp.Compare(c.Seq, old.Seq), cmp.Compare(c.Tag, old.Tag)) > 0
}

// Verify reports whether the owner signed the card for a topic. It remembers a success.
func (c *Card) Verify(topic string) bool {
	if c.verifiedFor == "" {
		if ok, err := c.key.Verify(signedBytes(topic, c.body), c.signature); ok && err == nil {
			c.verifiedFor = topic
		}
	}
	return c.verifiedFor == topic
}

func signedBytes(topic string, body []byte) []byte {
	return append(appendBytes([]byte(signingDomain), []byte(topic)), body...)
}

func tagOf(body []byte) Tag {
	sum := sha256.Sum256(body)
	return Tag(binary.BigEndian.Uint64(sum[:]))
}

// A Signer makes the cards of one member in one topic, and stamps the latest.
type Signer struct {
	topic  string
	key    crypto.PrivKey
	public []byte
	id     peer.ID
	latest *Card
	chain  [chainLength]Link
}

// NewSigner fails if the key cannot sign.
func NewSigner(topic string, key crypto.PrivKey) (*Signer, error) {
	s := &Signer{topic: topic, key: key}
	var err error
	if s.id, err = peer.IDFromPrivateKey(key); err != nil {
		return nil, err
	}
	if s.public, err = crypto.MarshalPublicKey(key.GetPublic()); err != nil {
		return nil, err
	}
	_, err = s.Sign(Claim{})
	return s, err
}

// Sign makes a card with a new chain.
func (s *Signer) Sign(claim Claim) (*Card, error) {
	var chain [chainLength]Link
	rand.Read(chain[chainLength-1][:])
	for step := chainLength - 1; step > 0; step-- {
		chain[step-1] = before(s.id, uint8(step), chain[step])
	}
	claim.Meta = slices.Clone(claim.Meta)
	c := &Card{Owner: s.id, Claim: claim, anchor: chain[0], key: s.key.GetPublic()}
	c.body = c.appendBody(nil, s.public)
	c.Tag = tagOf(c.body)
	var err error
	if c.signature, err = s.key.Sign(signedBytes(s.topic, c.body)); err != nil {
		return nil, fmt.Errorf("sign with the host's key: %w", err)
	}
	s.latest, s.chain = c, chain
	return c, nil
}

// Stamp answers a roll for the latest card, unless that has no link for it.
func (s *Signer) Stamp(roll uint64) (Stamp, bool) {
	step := roll - s.latest.Roll
	if step >= chainLength {
		return Stamp{}, false
	}
	return Stamp{s.latest.Tag, uint8(step), s.chain[step]}, true
}
