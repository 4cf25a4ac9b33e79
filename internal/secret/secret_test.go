package secret

import (
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

const sample = "000102030405060708090a0b0c0d0e0f"

func namesOf(tb testing.TB, key, topic string) Names {
	tb.Helper()
	s, err := New([]byte(key))
	if err != nil {
		tb.Fatal(err)
	}
	return s.Names(topic)
}

// The figures are those of docs/wire.md, and come from Python's hmac module.
func TestDerivationMatchesTheVector(t *testing.T) {
	a, errA := peer.Decode("12D3KooWQK1wnefoLrcVHbbnf5tLzbopUd3K3bFAoJpA7YJgL5pV")
	b, errB := peer.Decode("12D3KooWDwTirQce1RRKnasT5fPVFgzXCy6SiRgSwrwPGLC7zE91")
	if errA != nil || errB != nil {
		t.Fatal(errA, errB)
	}
	n := namesOf(t, sample, "news")
	got := [...]string{n.Signed(), n.Discovery(), n.Wire(a, b), n.Wire(b, a)}
	if want := [...]string{
		"5490f034d1ffeebd90f00dd0bc83ddc5", "5ff08fd8980cad313492ed8760788ec8",
		"f11d2001223b88e02b851c8ae0f674b8", "e8b282aed00cc00dfeebaaf0be6b4fbe",
	}; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryInputChangesTheNames(t *testing.T) {
	seen := map[string]bool{"news": true}
	for _, n := range []Names{namesOf(t, sample, "news"), namesOf(t, sample, "new"), namesOf(t, sample+"\x00", "news"), namesOf(t, sample+"n", "ews")} {
		for _, name := range []string{n.Signed(), n.Discovery(), n.Wire("a", "bc"), n.Wire("ab", "c"), n.Wire("bc", "a"), n.Wire("a", "x"), n.Wire("x", "bc")} {
			if seen[name] {
				t.Errorf("%q comes twice", name)
			}
			seen[name] = true
		}
	}
}

func TestNoVerbPrintsKeyMaterial(t *testing.T) {
	s, _ := New([]byte(sample))
	n := s.Names("news")
	holder := &struct {
		s *Secret
		n Names
	}{s, n}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		for _, value := range []any{s, *s, n, &n, holder} {
			text := fmt.Sprintf(verb, value)
			for _, key := range []string{sample, *s.extracted, *n.key, n.Signed()} {
				if strings.Contains(text, key) || strings.Contains(text, fmt.Sprintf(verb, key)) || strings.Contains(text, fmt.Sprintf(verb, []byte(key))) {
					t.Errorf("%s of a %T gives %q", verb, value, text)
				}
			}
		}
	}
}

func TestIndexFollowsTheDirectoryAndStaysSmall(t *testing.T) {
	var d Directory[int]
	x := d.Index("us", "them")
	expect := func(name string, topic int, match Match) {
		t.Helper()
		if got, how := x.Find(name); got != topic || how != match {
			t.Fatalf("%q is topic %d with match %d, want %d with %d", name, got, how, topic, match)
		}
	}
	kept := namesOf(t, sample, "kept")
	d.Add(-1, kept)
	for i := 1; i < 200; i++ {
		n := namesOf(t, sample, fmt.Sprint(i%50)) // Topics come back.
		expect(n.Wire("them", "us"), 0, None)
		d.Add(i, n)
		expect(n.Wire("them", "us"), i, Proven)
		expect(n.Wire("us", "them"), i, Echo)
		for _, other := range []string{n.Wire("other", "us"), n.Wire("them", "other"), n.Signed(), n.Discovery(), "kept"} {
			expect(other, 0, None)
		}
		d.Remove(i)
		expect(kept.Wire("them", "us"), -1, Proven)
		if len(x.known) > 4 {
			t.Fatalf("%d names are kept for one topic", len(x.known))
		}
	}
}

func BenchmarkFind(b *testing.B) {
	for _, topics := range []int{1, 1000} {
		var d Directory[int]
		var name string
		for i := range topics {
			n := namesOf(b, sample, fmt.Sprint(i))
			d.Add(i, n)
			name = n.Wire("them", "us")
		}
		x := d.Index("us", "them")
		for what, find := range map[string]func(){
			"member":   func() { x.Find(name) },
			"stranger": func() { x.Find(sample) },
			"first":    func() { new(d.Index("us", "them")).Find(name) },
		} {
			b.Run(fmt.Sprint(topics, "/", what), func(b *testing.B) {
				for b.Loop() {
					find()
				}
			})
		}
	}
}
