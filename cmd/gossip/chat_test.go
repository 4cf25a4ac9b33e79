package main

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func typeIn(t *testing.T, stdin io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(stdin, text)
	noError(t, err)
}

func TestChatsThatMeetAtAPlainHubSeeEachOtherComeAndGo(t *testing.T) {
	t.Parallel()
	hub := launch(t, "sub", "t")
	ann, annIn := launchInteractive(t, "chat", "t", "--peer", hub.addr(), "--name", " Ann  Lee\r")
	ann.stderr.await(t, "neighbor up")
	bob, bobIn := launchInteractive(t, "chat", "t", "--peer", hub.addr())
	ann.stderr.await(t, `\* `+bob.id()+" is here\n")
	bob.stderr.await(t, `\* `+ann.id()+` "Ann Lee" is here`)
	pub := launch(t, "pub", "t", "hi", "--peer", hub.addr()).exits(0)
	bob.stdout.await(t, "hi")

	typeIn(t, bobIn, "/who\n  /WHO \r\n\t/Who\n/whom\n")
	ann.stdout.await(t, "whom")
	noError(t, annIn.Close())
	ann.exits(0)
	bob.stderr.await(t, `\* `+ann.id()+` "Ann Lee" has left`)
	noError(t, bobIn.Close())
	bob.exits(0, "*   "+ann.id()+` "Ann Lee"`+"\n", "*   "+bob.id()+" (you)\n", "not on the list:\n*   "+pub.id()+"\n")
	if answers := strings.Count(bob.stderr.String(), "* 2 members here:"); answers != 3 {
		t.Errorf("%d answers to /who, want 3", answers)
	}
	bob.printed(pub.id() + ": hi\n" + bob.id() + ": /whom\n")
	hub.stdout.await(t, "whom")
	hub.printed("hi\n/whom\n")
}

func TestMembersThatCannotDialEachOtherMeetAtAServer(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"t": nil, "/pubsub/t": {"--bridged", "--secret", fileWith(t, sampleSecret)}} {
		hub := launch(t, append([]string{"serve", "other", "t", "--metrics", "127.0.0.1:0"}, flags...)...)
		info, err := peer.AddrInfoFromString(hub.addr())
		noError(t, err)
		opts := []gossip.TopicOption{gossip.WithBootstrap(*info)}
		if flags != nil {
			opts = append(opts, gossip.WithSecret([]byte(sampleSecret)))
		}
		network := testutil.NewNetwork(t, testutil.TCP, testutil.WithNoListenAddrs())
		var group *presence.Group
		for range 2 {
			node := network.AddNode()
			group, err = presence.Join(node.Host, node.Node, name, nil, opts...)
			noError(t, err)
		}
		testutil.Eventually(t, processTimeout/2, func() error {
			if members := group.Members(); len(members) != 2 {
				return fmt.Errorf("the list is %v", members)
			}
			return nil
		})
		launchWithInput(t, "/who", append([]string{"chat", "t", "--peer", hub.addr()}, flags...)...).exits(0, "3 members here")
		// Nobody is in the topics themselves now. The unused companion is not counted.
		awaitStatus(t, hub.statusAddr(), `^Alone in 2 of 3 topics`, `topic "/presence/`+name+`": `)
	}
}

func TestAScriptGetsTheListOfItsOwnRoomOnly(t *testing.T) {
	t.Parallel()
	secret := fileWith(t, sampleSecret)
	ann, _ := launchInteractive(t, "chat", "t", "--name", "Ann", "--secret", secret)
	launchWithInput(t, "/who", "chat", "t", "--peer", ann.addr(), "--secret", secret).exits(0, "2 members here", `"Ann"`).keptSecret()
	for _, other := range [][]string{nil, {"--bridged", "--secret", secret}} {
		launchWithInput(t, "/who", append([]string{"chat", "t", "--peer", ann.addr()}, other...)...).exits(0, "1 member here")
	}
}

func TestChatSaysNothingOfAPeerThatLacksPresence(t *testing.T) {
	t.Parallel()
	sub := launch(t, "sub", "t")
	chat := launchWithInput(t, "/who\nhello\n", "chat", "t", "--peer", sub.addr()).exits(0, "1 member here")
	expected := regexp.MustCompile(`(?m)^(listening on |only this machine |neighbor up: |\* ).*\n`)
	if noise := expected.ReplaceAllString(chat.stderr.String(), ""); noise != "" {
		t.Errorf("chat also said:\n%s", noise)
	}
}

func TestANameThatCannotBeShownIsRefusedAndLeftOut(t *testing.T) {
	for name, why := range map[string]string{
		strings.Repeat("é", maxNameLength+1): "33 characters, and the limit is 32",
		"Ann\x1b[2K":                         "U+001B",
		"\u202ennA":                          "U+202E",
		"A\u200bnn":                          "U+200B",
		"Ren\xe9":                            "not UTF-8",
	} {
		launch(t, "chat", "t", "--name", name).exits(exitUsage, "--name", why)
		if got := withName("key", []byte(name)); got != "key" {
			t.Errorf("another's name %q is shown as %q", name, got)
		}
	}
}

func TestNobodyCanPassForAnotherSpeaker(t *testing.T) {
	// As numbers, ann and twin differ by 58^8, so their last eight characters are the same.
	const ann, other = peer.ID("\x01\x00\x00\x00\x00\x00\x00\x00"), peer.ID("another key")
	const twin = peer.ID("\x01\x00\x74\x79\x02\x7e\xa1\x00")
	people := newPeople()
	people.list(ann, []byte("Ann"))
	people.list(other, []byte("x\": hi\n"+shortID(ann)+` "Ann`))
	expect := func(id peer.ID, want string) {
		t.Helper()
		if got := people.speaker(id); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	expect(ann, shortID(ann)+` "Ann"`)
	expect(other, shortID(other)+` "x\": hi `+shortID(ann)+` \"Ann"`)

	people.list(twin, []byte("Ann"))
	expect(twin, twin.String()+` "Ann"`)
	expect(ann, ann.String()+` "Ann"`)
}
