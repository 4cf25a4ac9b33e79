package archive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/archive"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

var ctx = context.Background()

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, ds datastore.Batching, age time.Duration, size int64) *archive.Log {
	t.Helper()
	s, err := archive.Open(ctx, ds)
	must(t, err)
	l, err := s.Topic(ctx, "news", age, size)
	must(t, err)
	return l
}

func source(publisher, epoch int) batch.Source {
	return batch.Source{Publisher: peer.ID(fmt.Sprint("publisher ", publisher)), Epoch: uint64(epoch)}
}

// A press makes records of two messages, each born a little after the one before.
type press struct {
	seqs map[batch.Source]uint64
	last time.Time
}

func (p *press) record(s batch.Source, size int) history.Record {
	if p.seqs == nil {
		p.seqs = map[batch.Source]uint64{}
	}
	if p.last = p.last.Add(1); p.last.Before(time.Now()) {
		p.last = time.Unix(0, time.Now().UnixNano())
	}
	var builder batch.Builder
	builder.Add(make([]byte, size))
	builder.Add(fmt.Append(nil, p.seqs[s]))
	b, err := builder.Build(batch.Header{Source: s, First: p.seqs[s] + 1, Time: -5, Signature: []byte("signed")})
	if err != nil {
		panic(err)
	}
	p.seqs[s] += 2
	return history.Record{Batch: b, Born: p.last}
}

// mix takes turns among some publishers.
func (p *press) mix(count, publishers, size int) (records []history.Record) {
	for i := range count {
		records = append(records, p.record(source(i%publishers, 1), size))
	}
	return records
}

func write(t testing.TB, l *archive.Log, records ...history.Record) []history.Record {
	t.Helper()
	for part := range slices.Chunk(records, 100) {
		must(t, l.Write(ctx, history.Write{Records: part, Cursor: []byte("cursor")}))
	}
	return records
}

func trim(t testing.TB, l *archive.Log) {
	t.Helper()
	for steps, again := 0, true; again; steps++ {
		var err error
		again, err = l.Trim(ctx, time.Now())
		must(t, err)
		if steps > 1000 {
			t.Fatal("trimming does not end")
		}
	}
}

// read follows a query to its last page.
func read(t testing.TB, l *archive.Log, q history.Query) (records []history.Record, incomplete time.Time) {
	t.Helper()
	for q.Bytes = 20 << 10; ; {
		page, err := l.Read(ctx, q)
		must(t, err)
		if records = append(records, page.Records...); page.Next == 0 {
			return records, page.Incomplete
		}
		if page.Next <= q.After {
			t.Fatalf("the page after %d leads to %d", q.After, page.Next)
		}
		q.After = page.Next
	}
}

func all(s batch.Source) history.Query { return history.Query{Source: s, Through: math.MaxUint64} }

func only(records []history.Record, keep func(history.Record) bool) []history.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r history.Record) bool { return !keep(r) })
}

func of(records []history.Record, s batch.Source) []history.Record {
	return only(records, func(r history.Record) bool { return r.Batch.Source == s })
}

func equal(a, b []history.Record) bool {
	return slices.EqualFunc(a, b, func(a, b history.Record) bool { return a.Born.Equal(b.Born) && reflect.DeepEqual(a.Batch, b.Batch) })
}

func expect(t testing.TB, l *archive.Log, q history.Query, want []history.Record) time.Time {
	t.Helper()
	got, incomplete := read(t, l, q)
	if !equal(got, want) {
		t.Fatalf("%+v: got %d records, want %d, or they differ", q, len(got), len(want))
	}
	return incomplete
}

// accounted checks that a query returns only what was written, in order, and owns up to the rest.
func accounted(t testing.TB, l *archive.Log, q history.Query, written []history.Record) (missing int) {
	t.Helper()
	got, incomplete := read(t, l, q)
	for i, r := range written {
		if len(got) > 0 && equal(got[:1], written[i:i+1]) {
			got = got[1:]
		} else if missing++; r.Born.After(incomplete) {
			t.Fatalf("record %d of %d is missing, and born after %v", i, len(written), incomplete)
		}
	}
	if len(got) > 0 {
		t.Fatalf("%d records are foreign, repeated or out of order", len(got))
	}
	return missing
}

func TestQueries(t *testing.T) {
	ds, p := newFaulty(1), new(press)
	l := open(t, ds, 0, 0)
	if l.Cursor() != nil {
		t.Fatal("a new log has a cursor")
	}
	began := time.Now().Add(-time.Hour)
	must(t, l.Write(ctx, history.Write{Incomplete: began}))
	records := write(t, l, p.mix(6000, 3, 10)...)
	write(t, l, records[5000:]...)
	for _, l := range []*archive.Log{l, open(t, ds, 0, 0)} {
		if incomplete := expect(t, l, history.Query{}, records); !incomplete.Equal(began) || string(l.Cursor()) != "cursor" {
			t.Fatalf("incomplete until %v, with the cursor %q", incomplete, l.Cursor())
		}
		for _, i := range []int{1, 254, 255, 256, 5999} {
			expect(t, l, history.Query{Since: records[i].Born}, records[i:])
		}
		expect(t, l, history.Query{After: math.MaxUint64}, nil)
		expect(t, l, all(source(9, 1)), nil)
		for _, span := range [][2]uint64{{0, 4000}, {1, 1}, {2, 3}, {169, 171}, {170, 900}, {3999, 5000}, {4000, 5000}} {
			expect(t, l, history.Query{Source: source(1, 1), After: span[0], Through: span[1]},
				only(of(records, source(1, 1)), func(r history.Record) bool { return r.Batch.Last() > span[0] && r.Batch.First <= span[1] }))
		}
	}

	ds.gets = 0
	page, err := l.Read(ctx, history.Query{Source: source(1, 1), After: 3000, Through: 4000, Bytes: records[4501].Batch.Cost() + 1})
	if must(t, err); len(page.Records) != 2 || page.Next != 3004 || ds.gets > 12 {
		t.Errorf("%d gets for %d records, with %d next", ds.gets, len(page.Records), page.Next)
	}
	if page, _ = l.Read(ctx, history.Query{After: 3000}); len(page.Records) != 1 || page.Left < 3000*200 || page.Left > 3000*300 {
		t.Errorf("%d records, and %d bytes left", len(page.Records), page.Left)
	}
	ds.gets = 0
	if open(t, ds, 0, 0); ds.gets > 5 {
		t.Errorf("opening took %d gets", ds.gets)
	}
}

func TestTopicsAndContactsAreApart(t *testing.T) {
	s, err := archive.Open(ctx, datastore.NewMapDatastore())
	must(t, err)
	names := []string{"", "a", "a/", "../a", "\x00\xff", strings.Repeat("/", 255)}
	for _, reopened := range []bool{false, true} {
		for i, name := range names {
			l, err := s.Topic(ctx, name, time.Hour, 1<<20)
			must(t, err)
			contacts, err := l.Contacts(ctx)
			must(t, err)
			want := [][]byte{[]byte("one"), []byte("of " + name)}
			if got, _ := read(t, l, history.Query{}); reopened && (len(got) != i || !reflect.DeepEqual(contacts, want)) || !reopened && len(got)+len(contacts) > 0 {
				t.Fatalf("%q has %d records, and the contacts %q", name, len(got), contacts)
			}
			write(t, l, new(press).mix(i, 1, 1)...)
			must(t, l.SaveContacts(ctx, want))
		}
	}
}

func TestOtherVersionsAreRefused(t *testing.T) {
	for version, want := range map[string]string{"2": "version 2", "x": "damaged"} {
		ds := newFaulty(1)
		ds.set("/libp2p-gossip/version", []byte(version))
		before := maps.Clone(ds.live)
		if _, err := archive.Open(ctx, ds); err == nil || !strings.Contains(err.Error(), want) || !reflect.DeepEqual(ds.live, before) {
			t.Errorf("version %s: %v, leaving %q", version, err, ds.live)
		}
	}
}

// Whatever fails, and whatever a crash keeps, the log is as after a whole write: the last that succeeded, or a later one.
func TestFailuresAndCrashes(t *testing.T) {
	for seed := range uint64(12) {
		ds, size := newFaulty(seed), int64(seed%2*100_000)
		l, stream := open(t, ds, 0, size), new(press).mix(1500, 1+int(seed%5), 10)
		for done := 0; done < len(stream); {
			end := min(done+1+ds.rand.IntN(80), len(stream))
			ds.tear, ds.failSync = ds.rand.IntN(4) == 0, ds.rand.IntN(4) == 0
			if err := l.Write(ctx, history.Write{Records: stream[done:end], Cursor: fmt.Append(nil, end)}); err == nil {
				done = end
			} else if !errors.Is(err, errBroken) {
				t.Fatal(err)
			}
			if ds.rand.IntN(2) == 0 {
				_, _ = l.Trim(ctx, time.Now())
			}
			ds.tear, ds.failSync = false, false
			crashed := ds.rand.IntN(3) == 0
			if crashed {
				ds.crash()
				l = open(t, ds, 0, size)
			}
			at := 0
			_, _ = fmt.Sscan(string(l.Cursor()), &at)
			if at < done || at > done && !crashed {
				t.Fatalf("seed %d: the cursor is at %d after %d were stored", seed, at, done)
			}
			if done = at; crashed || done == len(stream) {
				missing := accounted(t, l, history.Query{}, stream[:done])
				got, incomplete := read(t, l, history.Query{})
				expect(t, l, all(source(0, 1)), of(got, source(0, 1)))
				if size == 0 && !incomplete.IsZero() || done-missing < min(done, 350) {
					t.Fatalf("seed %d: %d of %d are missing, up to %v", seed, missing, done, incomplete)
				}
			}
		}
		trim(t, open(t, ds, 1, size))
		if left := ds.keys("/"); len(left) > 3 {
			t.Fatalf("seed %d: after everything expired, there is still %q", seed, left)
		}
	}
}

func TestDamage(t *testing.T) {
	whole, p := newFaulty(1), new(press)
	records := write(t, open(t, whole, 0, 0), p.mix(1000, 2, 10)...)
	must(t, open(t, whole, 0, 0).SaveContacts(ctx, [][]byte{{1}}))
	more := p.mix(300, 2, 10)
	stored := whole.keys("/r/")
	victims := [][]string{whole.keys("/commit"), whole.keys("/m/"), whole.keys("/g/"), {stored[0]}, {stored[500]}, {stored[998], whole.keys("/m/")[0]}}
	for _, key := range slices.Concat(whole.keys("/co"), whole.keys("/g/"), whole.keys("/i/"), whole.keys("/m/")) {
		victims = append(victims, []string{key})
	}
	for _, keys := range victims {
		for _, harm := range []string{"corrupt", "unreadable", "missing"} {
			// A commit, a source or a part of the last write that is simply absent looks like one that never was.
			name := keys[0][len("/libp2p-gossip/")+32:]
			if harm == "missing" && (keys[0] == stored[0] || strings.HasPrefix(name, "/commit") || strings.HasPrefix(name, "/i/") && !strings.Contains(name, "-")) {
				continue
			}
			t.Run(fmt.Sprint(harm, len(keys), name), func(t *testing.T) {
				ds := whole.clone()
				for _, key := range keys {
					switch harm {
					case "corrupt":
						ds.corrupt(key)
					case "unreadable":
						ds.badKey = key
					case "missing":
						ds.set(key, nil)
					}
				}
				l := open(t, ds, 0, 0)
				allowed := 0
				if strings.HasPrefix(name, "/r/") {
					allowed = 1
				} else if strings.HasPrefix(name, "/commit") {
					allowed = 100 + 256*(len(keys)-1) // Only the commits hold the last summary.
				} else if strings.HasPrefix(name, "/g/") && harm == "missing" {
					allowed = 256 * len(keys)
				}
				if missing := accounted(t, l, history.Query{}, records); missing > allowed {
					t.Fatalf("%d records are missing", missing)
				}
				accounted(t, l, all(source(0, 1)), of(records, source(0, 1)))
				_, err := l.Contacts(ctx)
				must(t, err)

				ds.badKey = ""
				write(t, l, more...)
				trim(t, l)
				l = open(t, ds, 0, 50_000)
				expect(t, l, history.Query{Since: more[0].Born}, more)
				accounted(t, l, all(source(1, 1)), of(slices.Concat(records, more), source(1, 1)))
				trim(t, l)
				if kept := 1300 - accounted(t, l, history.Query{}, slices.Concat(records, more)); kept < 150 || kept > 250 {
					t.Fatalf("%d records are kept", kept)
				}
			})
		}
	}
}

func TestABrokenDatastoreIsNoGap(t *testing.T) {
	ds := newFaulty(1)
	l := open(t, ds, 0, 0)
	records := write(t, l, new(press).mix(10, 1, 1)...)
	ds.failGets = true
	if _, err := l.Read(ctx, history.Query{}); !errors.Is(err, errBroken) {
		t.Fatal(err)
	}
	ds.failGets = false
	if incomplete := expect(t, l, history.Query{}, records); !incomplete.IsZero() {
		t.Fatal(incomplete)
	}
}

func TestAFullDiskIsFreedByRetention(t *testing.T) {
	ds, p := newFaulty(1), new(press)
	l := open(t, ds, 0, 200_000)
	records := write(t, l, p.mix(300, 1, 1000)...)
	ds.capacity = ds.size
	more := p.mix(10, 1, 1000)
	if err := l.Write(ctx, history.Write{Records: more}); !errors.Is(err, errFull) {
		t.Fatal(err)
	}
	l = open(t, ds, 0, 200_000)
	expect(t, l, history.Query{}, records)
	if _, err := l.Trim(ctx, time.Now()); !errors.Is(err, errFull) {
		t.Fatal(err)
	}
	trim(t, l)
	if missing := accounted(t, l, history.Query{}, append(records, write(t, l, more...)...)); missing > 150 {
		t.Fatalf("%d are missing", missing)
	}
}

func TestAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ds, p := newFaulty(1), new(press)
		l := open(t, ds, time.Hour, 0)
		old := write(t, l, p.mix(5000, 7, 10)...)
		time.Sleep(40 * time.Minute)
		young := write(t, l, p.mix(300, 2, 10)...)
		late := p.record(source(0, 1), 10)
		late.Born = old[0].Born
		write(t, l, late)
		time.Sleep(40 * time.Minute)
		for range 2 {
			if incomplete := expect(t, l, history.Query{}, young); incomplete.Before(old[4999].Born) || !incomplete.Before(young[0].Born) {
				t.Fatal(incomplete)
			}
			expect(t, l, all(source(0, 1)), of(young, source(0, 1)))
			trim(t, l)
		}
		if n := len(ds.keys("/r/")); n != 301 || ds.collections == 0 {
			t.Fatalf("%d records are left, after %d collections", n, ds.collections)
		}
		syncs, collections := ds.syncs, ds.collections
		if trim(t, l); ds.syncs != syncs || ds.collections != collections {
			t.Fatal("an idle trim used the disk")
		}
	})
}

func TestTheLargestHolderGivesWay(t *testing.T) {
	const size = 1 << 20
	floods := map[string]func(i int) batch.Source{
		"one source":  func(int) batch.Source { return source(2, 1) },
		"many epochs": func(i int) batch.Source { return source(2, i) },
		"throw-aways": func(i int) batch.Source { return source(2+i, 1) },
	}
	for name, flooder := range floods {
		t.Run(name, func(t *testing.T) {
			ds, p := newFaulty(1), new(press)
			l := open(t, ds, 0, size)
			written := write(t, l, p.mix(10, 2, 10)...)
			for round := range 60 {
				var records []history.Record
				for i := range 100 {
					records = append(records, p.record(flooder(round*100+i), 500))
				}
				written = append(written, write(t, l, records...)...)
				if trim(t, l); round == 40 {
					l = open(t, ds, 0, size)
				}
			}
			accounted(t, l, history.Query{}, written)
			expect(t, l, all(source(1, 1)), of(written, source(1, 1)))
			expect(t, l, history.Query{Since: written[5900].Born}, written[5900:])
			if ds.size > size*11/10 || ds.size < size*7/10 || ds.collections < 2 || ds.collections > 5 {
				t.Fatalf("the datastore holds %d bytes, after %d collections", ds.size, ds.collections)
			}
		})
	}
}

func TestLargeHoldersEndEven(t *testing.T) {
	p, l := new(press), open(t, newFaulty(1), 0, 500_000)
	written := write(t, l, slices.Concat(p.mix(1500, 3, 750), p.mix(1500, 1, 750))...)
	trim(t, l)
	for i := range 3 {
		got, _ := read(t, l, all(source(i, 1)))
		if want := of(written, source(i, 1)); len(got) < 155 || len(got) > 170 || !equal(got, want[len(want)-len(got):]) {
			t.Errorf("publisher %d keeps %d records, or not its newest", i, len(got))
		}
	}
}

func TestReadingBesideTheWriter(t *testing.T) {
	l, stream := open(t, newFaulty(1), 0, 100_000), new(press).mix(3000, 2, 10)
	var readers sync.WaitGroup
	running, stop := context.WithCancel(ctx)
	defer readers.Wait()
	defer stop()
	for _, q := range []history.Query{{}, all(source(0, 1))} {
		readers.Go(func() {
			for running.Err() == nil {
				got, incomplete := read(t, l, q)
				want := stream
				if q.Through > 0 {
					want = of(stream, q.Source)
				}
				if len(got) > 0 {
					want = only(want, func(r history.Record) bool { return r.Born.After(incomplete) && !r.Born.After(got[len(got)-1].Born) })
					if len(want) > len(got) || !equal(got[len(got)-len(want):], want) || !bytes.Equal(l.Cursor(), []byte("cursor")) {
						t.Error("a reader met a silent gap")
					}
				}
			}
		})
	}
	for part := range slices.Chunk(stream, 20) {
		write(t, l, part...)
		trim(t, l)
	}
}
