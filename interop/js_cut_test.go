package interop

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// startPath returns an address that leads to a member, at so many bytes a second each way. After a cut, the
// connections made so far swallow every byte and never close, as when a phone changes networks.
func startPath(t *testing.T, m *member, rate int) (addr string, cut func()) {
	t.Helper()
	target, err := manet.ToNetAddr(m.Info().Addrs[0])
	check(t, err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	var cuts atomic.Int32
	var running sync.WaitGroup
	forward := func(to, from net.Conn, era int32) {
		for buffer := make([]byte, 8<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
			if cuts.Load() == era {
				_, _ = to.Write(buffer[:n]) // The other direction sees the failure.
			}
		}
	}
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			defer near.Close()
			far, err := net.Dial("tcp", target.String())
			if err != nil {
				return
			}
			defer far.Close()
			era := cuts.Load()
			running.Go(func() { forward(far, near, era) })
			running.Go(func() { forward(near, far, era) })
		}
	})
	t.Cleanup(func() {
		check(t, listener.Close())
		running.Wait()
	})
	via, err := manet.FromNetAddr(listener.Addr())
	check(t, err)
	return fmt.Sprint(via, "/p2p/", m.ID()), func() { cuts.Add(1) }
}

func TestIdleJSClientNoticesASilentCutAndCatchesUp(t *testing.T) {
	t.Parallel()
	m := newMember(t, newLeafNetwork(t, testutil.TCP).AddNode())
	addr, cut := startPath(t, m, 1<<30)
	l := launchClient(t, fields{"peerTimeout": 2000})
	l.do("join", fields{"peers": []string{addr}})
	m.publishAndFlush("before")
	l.expectMessages(m.ID(), "before")

	cut()
	m.publish("during")
	if e := l.expect("neighbor-down"); e.Reason != "stalled" {
		t.Fatalf("the client reports %+v, want the link stalled", e)
	}
	l.expectMessages(m.ID(), "during")
}

// The message takes five timeouts to cross, and the client's pings wait behind it.
func TestJSClientOnASlowPathLeavesOnlyOnceALargeMessageIsThrough(t *testing.T) {
	t.Parallel()
	m := newMember(t, newLeafNetwork(t, testutil.TCP).AddNode())
	addr, _ := startPath(t, m, 100<<10)
	l := launchClient(t, fields{"peerTimeout": 2000})
	l.do("join", fields{"peers": []string{addr}})
	l.expect("neighbor-up")
	l.loose = false

	texts := numbered(1, 1000<<10)
	l.publish(texts...)
	l.do("leave", nil)
	l.expectEnd("left")
	m.expectMessages(l.info.ID, texts...)
}

// A client passes nothing on, so a message that is left with it alone is lost to the swarm.
func TestLeaverHandsTheOnlyCopyToAMemberAndNotToAJSClient(t *testing.T) {
	for _, goDials := range []bool{false, true} {
		t.Run(fmt.Sprint("goDials=", goDials), func(t *testing.T) {
			t.Parallel()
			hosts, l := newLeafNetwork(t, testutil.TCP), startClient(t, testutil.TCP)
			stays, holder := newMember(t, hosts.AddNode()), newMember(t, hosts.AddNode())
			if goDials {
				check(t, holder.topic.AddPeers(l.info))
			} else {
				l.meet(holder)
			}
			l.expect("neighbor-up")
			publisher := newMember(t, hosts.AddNode(), gossip.WithBootstrap(holder.Info()), gossip.WithPublishOnly())
			publisher.publish("the only copy")
			check(t, publisher.topic.Leave(publisher.context()))
			l.expectMessages(publisher.ID(), "the only copy")

			slow, _ := startPath(t, stays, 5000) // The client answers long before the member.
			check(t, holder.topic.AddPeers(parseAddr(t, slow)))
			check(t, holder.topic.Leave(holder.context()))
			stays.expectMessages(publisher.ID(), "the only copy")
		})
	}
}
