package wire

import (
	"crypto/sha256"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// MaxRecordSize is the longest signed peer record that is passed on.
	MaxRecordSize = 4 << 10
	// MaxAddrs is how many of one peer's addresses are announced or dialled.
	MaxAddrs = 32
)

// BestAddrs returns at most limit addresses. If some must go, they are those that the
// fewest peers can reach: loopback, then private ones, and of equals the last.
func BestAddrs(addrs []multiaddr.Multiaddr, limit int) []multiaddr.Multiaddr {
	if len(addrs) <= limit {
		return addrs
	}
	rank := func(a multiaddr.Multiaddr) int {
		switch {
		case manet.IsPublicAddr(a):
			return 0
		case manet.IsIPLoopback(a):
			return 2
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(addrs), func(a, b multiaddr.Multiaddr) int { return rank(a) - rank(b) })[:limit]
}

// SealRecord signs a peer's addresses, or as many of the best ones as fit.
func SealRecord(key crypto.PrivKey, self peer.AddrInfo) (Contact, error) {
	self.Addrs = BestAddrs(self.Addrs, MaxAddrs)
	for ; len(self.Addrs) > 0; self.Addrs = BestAddrs(self.Addrs, len(self.Addrs)-1) {
		rec := peer.PeerRecordFromAddrInfo(self)
		envelope, err := record.Seal(rec, key)
		if err != nil {
			return Contact{}, err
		}
		sealed, err := envelope.Marshal()
		if err != nil {
			return Contact{}, err
		}
		if len(sealed) <= MaxRecordSize {
			return Contact{ID: self.ID, Record: &Record{Seq: rec.Seq, Envelope: sealed, Ranges: rangesOf(rec.Addrs)}}, nil
		}
	}
	return Contact{ID: self.ID}, nil
}

// OpenRecord returns the contact in an envelope, if the peer that it describes signed it.
func OpenRecord(sealed []byte) (Contact, bool) {
	if len(sealed) == 0 || len(sealed) > MaxRecordSize {
		return Contact{}, false
	}
	var rec peer.PeerRecord
	envelope, err := record.ConsumeTypedEnvelope(sealed, &rec)
	if err != nil || !rec.PeerID.MatchesPublicKey(envelope.PublicKey) {
		return Contact{}, false
	}
	return Contact{ID: rec.PeerID, Record: &Record{Seq: rec.Seq, Envelope: sealed, Ranges: rangesOf(rec.Addrs)}}, true
}

// A recordCache spares the signature check of a record that has just passed it.
// Peers that share many topics send the same few records in each.
type recordCache map[[sha256.Size]byte]Contact

const cachedRecords = 32

func (d *Decoder) check(sealed []byte) (Contact, bool) {
	contact, ok := OpenRecord(sealed)
	if d.Checked != nil && len(sealed) > 0 {
		d.Checked(contact.ID)
	}
	return contact, ok
}

func (d *Decoder) open(sealed []byte) (Contact, bool) {
	c, key := &d.records, sha256.Sum256(sealed)
	contact, ok := (*c)[key]
	if ok {
		return contact, true
	}
	if contact, ok = d.check(sealed); ok {
		if *c == nil || len(*c) == cachedRecords {
			*c = make(recordCache)
		}
		(*c)[key] = contact
	}
	return contact, ok
}

// Addrs returns the addresses in the contact's record.
func (c Contact) Addrs() []multiaddr.Multiaddr {
	envelope, err := record.UnmarshalEnvelope(c.envelope())
	var rec peer.PeerRecord
	if err != nil || envelope.TypedRecord(&rec) != nil {
		return nil
	}
	return BestAddrs(rec.Addrs, MaxAddrs)
}

func (c Contact) envelope() []byte {
	if c.Record == nil {
		return nil
	}
	return c.Record.Envelope
}
