package testutil_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func onSimnet(t *testing.T, test func(*testing.T, *testutil.Network), opts ...testutil.Option) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		test(t, testutil.NewNetwork(t, transport, opts...))
	}, testutil.Simnet)
}

func dial(from, to *testutil.Host) error {
	return from.Connect(network.WithForceDirectDial(context.Background(), "test"), to.Info())
}

func TestSafeguardsAdmitEightHostsOfOneIP(t *testing.T) {
	onSimnet(t, func(t *testing.T, n *testutil.Network) {
		hub := n.AddHost()
		for i := range 9 {
			if err := dial(n.AddHost(testutil.WithSharedIP("office")), hub); (err == nil) != (i < 8) {
				t.Errorf("dial %d gave %v", i+1, err)
			}
		}
		n.AddHost().Dial(hub)
	}, testutil.WithSafeguards())
}

func TestFailedDialsToPublicAddrsTripTheDetector(t *testing.T) {
	onSimnet(t, func(t *testing.T, n *testutil.Network) {
		a, unreachable := n.AddHost(), n.AddHost(testutil.WithFirewall())
		for range 100 {
			_ = dial(a, unreachable)
		}
		if err := dial(a, n.AddHost()); !errors.Is(err, swarm.ErrDialRefusedBlackHole) {
			t.Errorf("the dial gave %v", err)
		}
	}, testutil.WithPublicAddrs())
}

func TestFirewallAdmitsOnlyRecentAnswers(t *testing.T) {
	onSimnet(t, func(t *testing.T, n *testutil.Network) {
		open, walled := echoing(n.AddHost()), n.AddHost(testutil.WithFirewall())
		expectNoDial(t, open, walled)
		openEcho(t, walled, open)
		hangUp := func(wait time.Duration) {
			_ = walled.Network().ClosePeer(open.ID())
			time.Sleep(wait)
		}
		hangUp(time.Second)
		open.Dial(walled)
		hangUp(time.Minute)
		expectNoDial(t, open, walled)
	})
}

func TestHostBehindNATIsNeverReachedAndObeysItsLinks(t *testing.T) {
	onSimnet(t, func(t *testing.T, n *testutil.Network) {
		open, hidden := echoing(n.AddHost()), n.AddHost(testutil.WithNAT()).Restart()
		openEcho(t, hidden, open)
		seen := open.Network().ConnsToPeer(hidden.ID())[0].RemoteMultiaddr()
		if own := hidden.Addrs()[0]; !manet.IsPublicAddr(seen) || !manet.IsPrivateAddr(own) {
			t.Errorf("the host announces %s, and is seen at %s", own, seen)
		}
		e := openEcho(t, hidden, open)
		n.Link(open.ID(), hidden.ID()).Freeze()
		e.send("anyone?")
		e.expectSilence()
		n.Heal()
		_ = open.Network().ClosePeer(hidden.ID())
		expectNoDial(t, open, hidden)
	}, testutil.WithPublicAddrs(), testutil.WithSafeguards())
}

func TestAllLinksOfAHostShareItsBandwidth(t *testing.T) {
	const rate, peers = 250_000, 4
	for name, upload := range map[string]bool{"up": true, "down": false} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, n *testutil.Network) {
				narrow, start := n.AddHost(testutil.WithBandwidth(rate)), time.Now()
				var transfers sync.WaitGroup
				for range peers {
					from, to := n.AddHost(), narrow
					if upload {
						from, to = to, from
					}
					to.SetStreamHandler("/sink", func(s network.Stream) {
						_, _ = io.Copy(io.Discard, s)
						_ = s.Close()
					})
					from.Dial(to)
					s, err := from.NewStream(t.Context(), to.ID(), "/sink")
					if err != nil {
						t.Fatal(err)
					}
					transfers.Go(func() {
						_, _ = s.Write(make([]byte, rate))
						_ = s.CloseWrite()
						_, _ = io.Copy(io.Discard, s)
					})
				}
				transfers.Wait()
				if took := time.Since(start); took < peers*time.Second || took > (peers+2)*time.Second {
					t.Errorf("%d seconds' worth took %v", peers, took)
				}
			})
		})
	}
}
