package disk_test

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/archive"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/disk"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

var (
	ctx       = context.Background()
	sampleDir = flag.String("sample", "", "write a sample of the current format to this new folder")
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, size int64) (datastore.Batching, *archive.Log) {
	t.Helper()
	ds, err := disk.Open(dir)
	must(t, err)
	t.Cleanup(func() { ds.Close() })
	s, err := archive.Open(ctx, ds)
	must(t, err)
	l, err := s.Topic(ctx, "news", 0, size)
	must(t, err)
	return ds, l
}

// records makes count records of one source, from the seq first on.
func records(t testing.TB, first uint64, count, size int) (out []history.Record) {
	var builder batch.Builder
	builder.Add(bytes.Repeat([]byte{7}, size))
	model, err := builder.Build(batch.Header{Source: batch.Source{Publisher: peer.ID("publisher")}, First: 1, Signature: make([]byte, 64)})
	must(t, err)
	for i := range count {
		b := *model
		b.First = first + uint64(i)
		out = append(out, history.Record{Batch: &b, Born: time.Now()})
	}
	return out
}

func trim(t testing.TB, l *archive.Log) {
	for again := true; again; {
		var err error
		again, err = l.Trim(ctx, time.Now())
		must(t, err)
	}
}

func seqs(t testing.TB, l *archive.Log) (found []uint64, incomplete time.Time) {
	for q := (history.Query{Bytes: 1 << 20}); ; {
		page, err := l.Read(ctx, q)
		must(t, err)
		for _, r := range page.Records {
			found = append(found, r.Batch.First)
		}
		if q.After = page.Next; q.After == 0 {
			return found, page.Incomplete
		}
	}
}

func usage(t testing.TB, dir string) (size int64) {
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		if info, err := file.Info(); err == nil && file.IsDir() {
			size += usage(t, filepath.Join(dir, file.Name()))
		} else if err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestKeysAndValues(t *testing.T) {
	ds, err := disk.Open(filepath.Join(t.TempDir(), "new", "folder"))
	must(t, err)
	for _, key := range []string{"/a/1", "/a/2", "/ab"} {
		must(t, ds.Put(ctx, datastore.NewKey(key), nil))
	}
	must(t, ds.Delete(ctx, datastore.NewKey("/a/1")))
	for prefix, want := range map[string]int{"/": 2, "/a": 1, "/b": 0} {
		results, err := ds.Query(ctx, query.Query{Prefix: prefix})
		must(t, err)
		if entries, err := results.Rest(); len(entries) != want {
			t.Errorf("under %s: %v, %v", prefix, entries, err)
		}
	}
	if has, err := ds.Has(ctx, datastore.NewKey("/a/1")); has || err != nil {
		t.Errorf("a deleted key: %v, %v", has, err)
	}
	if size, err := ds.GetSize(ctx, datastore.NewKey("/a/2")); size != 0 || err != nil {
		t.Errorf("an empty value: %v, %v", size, err)
	}
	must(t, ds.Close())
	if err := ds.Put(ctx, datastore.NewKey("/a"), nil); err == nil {
		t.Error("a closed store took a write")
	}
}

func TestRefusals(t *testing.T) {
	holding := func(name string) string {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		return dir
	}
	cases := map[string]string{"it is a file": filepath.Join(holding("x"), "x"), `such as "notes"`: holding("notes"), "version 2": holding("GOSSIP-STORE-2"), "no name": ""}
	if os.Getuid() > 0 {
		cases["read-only"] = t.TempDir()
		must(t, os.Chmod(cases["read-only"], 0o500))
	}
	for want, dir := range cases {
		before, _ := os.ReadDir(dir)
		_, err := disk.Open(dir)
		if after, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), want) || len(after) != len(before) {
			t.Errorf("want %q, got %v, leaving %v", want, err, after)
		}
	}
}

// TestWriter is the process that TestKills kills. It prints each seq that it has stored.
func TestWriter(t *testing.T) {
	dir := os.Getenv("DISK_TEST_WRITER")
	if dir == "" {
		t.Skip("runs only as a child")
	}
	fmt.Println(0)
	_, l := open(t, dir, 4<<20)
	var last uint64
	_, _ = fmt.Sscan(string(l.Cursor()), &last)
	for range 10_000 {
		must(t, l.Write(ctx, history.Write{Records: records(t, last+1, 10, 20<<10<<(last/10%2)), Cursor: fmt.Append(nil, last+10)}))
		last += 10
		fmt.Println(last)
		trim(t, l)
	}
}

func TestKills(t *testing.T) {
	dir, confirmed := t.TempDir(), uint64(0)
	for round := range 12 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestWriter$")
		child.Env = append(os.Environ(), "DISK_TEST_WRITER="+dir)
		pipe, err := child.StdoutPipe()
		must(t, err)
		must(t, child.Start())
		lines := bufio.NewReader(pipe)
		next := func() error {
			var seq uint64
			_, err := fmt.Fscanln(lines, &seq)
			confirmed = max(confirmed, seq)
			return err
		}
		for range 1 + round%3*rand.IntN(20) {
			must(t, next())
		}
		if round == 3 {
			must(t, next())
			if _, err := disk.Open(dir); err == nil || !strings.Contains(err.Error(), "another process") {
				t.Errorf("a second process got %v", err)
			}
		}
		time.Sleep(rand.N(5 * time.Millisecond)) // picks the moment, and waits for nothing
		must(t, child.Process.Kill())
		for err == nil {
			err = next()
		}
		if _ = child.Wait(); err != io.EOF && err != io.ErrUnexpectedEOF {
			t.Fatal(err)
		}

		ds, l := open(t, dir, 0)
		var last uint64
		_, _ = fmt.Sscan(string(l.Cursor()), &last)
		found, _ := seqs(t, l)
		if n := uint64(len(found)); last < confirmed || n < min(last, 120) || n > 0 && (found[0] != last-n+1 || found[n-1] != last) {
			t.Fatalf("%d were confirmed, the cursor is at %d, and the store has %v", confirmed, last, found)
		}
		must(t, ds.Close())
	}
}

// filled returns a closed store of 400 records and 16 MiB, small and large in turn.
func filled(t *testing.T) string {
	dir := t.TempDir()
	ds, l := open(t, dir, 0)
	for i := range uint64(40) {
		must(t, l.Write(ctx, history.Write{Records: records(t, 10*i+1, 10, 16<<10<<(i%2*2))}))
	}
	must(t, ds.Close())
	return dir
}

func TestSpaceIsGivenBack(t *testing.T) {
	dir := filled(t)
	ds, l := open(t, dir, 2<<20)
	trim(t, l)
	must(t, ds.Close())
	_, l = open(t, dir, 0) // LevelDB removes files in the background, and at the latest now.
	if size := usage(t, dir); size > 3<<20 {
		t.Errorf("the folder holds %d bytes", size)
	}
	if found, _ := seqs(t, l); len(found) < 40 || found[0] != uint64(401-len(found)) {
		t.Errorf("the store has %v", found)
	}
}

func TestDamagedFiles(t *testing.T) {
	for _, pattern := range []string{"*.ldb", "values/*", "MANIFEST-*"} {
		dir := filled(t)
		ds, _ := open(t, dir, 0) // This turns the journal into a table.
		must(t, ds.Close())
		files, _ := filepath.Glob(filepath.Join(dir, pattern))
		data, err := os.ReadFile(files[0])
		must(t, err)
		if data[len(data)/2] ^= 1; pattern == "MANIFEST-*" {
			data = nil
		}
		must(t, os.WriteFile(files[0], data, 0o600))
		ds, l := open(t, dir, 2<<20)
		if found, incomplete := seqs(t, l); len(found) < 399 || len(found) < 400 && incomplete.IsZero() {
			t.Errorf("%s: %d records are left, and incomplete until %v", pattern, len(found), incomplete)
		}
		trim(t, l)
		must(t, l.Write(ctx, history.Write{Records: records(t, 401, 1, 1)}))
		must(t, ds.Close())
	}
}

func TestWriteSample(t *testing.T) {
	if *sampleDir == "" {
		t.Skip("needs -sample")
	}
	for i := range uint64(2) { // The first write ends up in a table, and the second stays in the journal.
		ds, l := open(t, *sampleDir, 0)
		must(t, l.Write(ctx, history.Write{Records: append(records(t, 2*i+1, 1, 10), records(t, 2*i+2, 1, int(i)<<15)...), Cursor: []byte("the end")}))
		must(t, ds.Close())
	}
}

// Every later release must pass this with the sample as it is.
func TestSampleOfVersion1(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	_, l := open(t, dir, 0)
	if found, incomplete := seqs(t, l); fmt.Sprint(found) != "[1 2 3 4]" || !incomplete.IsZero() || string(l.Cursor()) != "the end" {
		t.Errorf("found %v, incomplete until %v, with the cursor %q", found, incomplete, l.Cursor())
	}
}
