package wire_test

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestRecordThatItsPeerDidNotSignIsLeftOut(t *testing.T) {
	victim, forger := newIdentity(t, crypto.Ed25519), newIdentity(t, crypto.Ed25519)
	genuine := victim.contact(t)
	forged := identity{victim.AddrInfo, forger.key}.contact(t)
	altered := wire.Contact{ID: victim.ID, Record: &wire.Record{
		Envelope: bytes.Replace(genuine.Record.Envelope, []byte{127, 0, 0, 1}, []byte{127, 0, 0, 2}, 1),
	}}
	frame := encode(t, new(wire.Encoder), topic, wire.Shuffle{Contacts: []wire.Contact{forged, altered, {ID: forger.ID}, genuine}})
	var decoder wire.Decoder
	for range 2 { // The second time, the decoder remembers the genuine record.
		_, got, err := decoder.Decode(frame)
		must(t, err)
		if want := (wire.Shuffle{Contacts: []wire.Contact{genuine}}); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want only the genuine contact", got)
		}
	}
}

func TestRecordKeepsTheFirstAddressesThatFit(t *testing.T) {
	i := newIdentity(t, crypto.Ed25519)
	short, long := i.Addrs[0], multiaddr.StringCast("/dns4/"+strings.Repeat("a", 1000)+".invalid/tcp/1")
	for _, c := range []struct {
		addr        multiaddr.Multiaddr
		given, kept int
		foreignKept int // of a record that another implementation has signed whole
	}{{short, 0, 0, 0}, {short, 100, wire.MaxAddrs, wire.MaxAddrs}, {long, 10, 3, 0}} {
		i.Addrs = slices.Repeat([]multiaddr.Multiaddr{c.addr}, c.given)
		if got := i.contact(t); got.ID != i.ID || !slices.EqualFunc(got.Addrs(), i.Addrs[:c.kept], multiaddr.Multiaddr.Equal) {
			t.Errorf("%d of %d addresses were sealed, want %d", len(got.Addrs()), c.given, c.kept)
		}
		envelope, err := record.Seal(peer.PeerRecordFromAddrInfo(i.AddrInfo), i.key)
		must(t, err)
		sealed, err := envelope.Marshal()
		must(t, err)
		if got, _ := wire.OpenRecord(sealed); len(got.Addrs()) != c.foreignKept {
			t.Errorf("%d of %d addresses were taken, want %d", len(got.Addrs()), c.given, c.foreignKept)
		}
	}
}
