package wire_test

import (
	"reflect"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestPeerWithoutChoiceIsAskedOnlyForASpareSlot(t *testing.T) {
	c := newIdentity(t, crypto.Ed25519).contact(t)
	for _, m := range [][2]wire.Message{
		{wire.Probe{Nonce: 1}, nil},
		{wire.Request{Link: 1, Kind: wire.Near, Trade: c}, wire.Request{Link: 1}},
		{wire.Request{Kind: wire.Visit, Role: wire.Member}, wire.Request{Role: wire.Member}},
		{wire.Request{Kind: wire.Urgent, Trade: c}, wire.Request{Kind: wire.Urgent}},
		{wire.Accept{Link: 1, Trade: c}, wire.Accept{Link: 1}},
	} {
		if got := (^wire.Choice).Restrict(m[0]); !reflect.DeepEqual(got, m[1]) {
			t.Errorf("%+v became %+v, want %+v", m[0], got, m[1])
		}
	}
}

func TestRecordHasTheRangesOfItsPublicAddresses(t *testing.T) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	must(t, err)
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	for want, hosts := range [][]string{
		{"/ip4/127.0.0.1", "/ip4/10.1.2.3", "/ip6/::1", "/ip6/fd00::1", "/dns4/example.com"},
		{"/ip4/11.0.0.1", "/ip4/11.0.0.254", "/ip4/192.168.0.1"},
		{"/ip6/2a00:1:2:3::1", "/ip6/2a00:1:2:ffff::1", "/ip6/2a00:1:3::1"},
		{"/ip4/11.0.0.1", "/ip4/11.0.1.1", "/ip6/2a00:1:2::1"},
	} {
		info := peer.AddrInfo{ID: id}
		for _, host := range hosts {
			info.Addrs = append(info.Addrs, multiaddr.StringCast(host+"/tcp/1"))
		}
		sealed, err := wire.SealRecord(key, info)
		must(t, err)
		if c, _ := wire.OpenRecord(sealed.Record.Envelope); len(c.Record.Ranges) != want {
			t.Errorf("%q are in the ranges %x, want %d", hosts, c.Record.Ranges, want)
		}
	}
}
