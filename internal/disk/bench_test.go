package disk_test

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

var benchMiB = flag.Int64("mib", 512, "how much BenchmarkStore writes")

func heap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools take two.
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}

// BenchmarkStore takes a log through its life: it is filled, opened, read, written while full, and cut to a tenth.
// Run it with -benchtime 1x.
func BenchmarkStore(b *testing.B) {
	for _, load := range []struct {
		name           string
		size, perWrite int
		throwAway      bool
	}{{"256KiB", 256 << 10, 16, false}, {"1KiB", 1 << 10, 1000, false}, {"sources", 1 << 10, 1000, true}} {
		b.Run(load.name, func(b *testing.B) {
			dir, size, seq := b.TempDir(), *benchMiB<<20, uint64(1)
			ds, l := open(b, dir, 0)
			rate := func(unit string, bytes int64, work func()) {
				began := time.Now()
				work()
				b.ReportMetric(float64(bytes)/1e6/time.Since(began).Seconds(), unit)
			}
			fill := func(bytes int64) {
				for ; bytes > 0; bytes -= int64(load.size * load.perWrite) {
					w := history.Write{Records: records(b, seq, load.perWrite, load.size)}
					for _, r := range w.Records {
						if seq++; load.throwAway {
							r.Batch.Publisher = peer.ID(fmt.Sprint(seq))
						}
					}
					must(b, l.Write(ctx, w))
					trim(b, l)
				}
			}
			rate("write-MB/s", size, func() { fill(size) })
			must(b, ds.Close())
			b.ReportMetric(float64(usage(b, dir)>>20), "full-MiB")

			before, began := heap(), time.Now()
			ds, l = open(b, dir, size)
			b.ReportMetric(time.Since(began).Seconds(), "open-s")
			b.ReportMetric(heap()-before, "open-heap-MiB")
			rate("read-MB/s", size, func() {
				if found, _ := seqs(b, l); uint64(len(found)) != seq-1 {
					b.Fatalf("read %d records of %d", len(found), seq-1)
				}
			})
			b.ReportMetric(heap()-before, "read-heap-MiB")
			if load.size > 1<<10 || size <= 1<<30 {
				trim(b, l)
				rate("steady-MB/s", min(size, 1<<30)/2, func() { fill(min(size, 1<<30) / 2) })
				b.ReportMetric(float64(usage(b, dir)>>20), "steady-MiB")
			}
			must(b, ds.Close())
			if load.size == 1<<10 && size > 1<<30 {
				return // Cutting millions of records takes minutes.
			}

			ds, l = open(b, dir, size/10)
			rate("cut-MB/s", size*9/10, func() { trim(b, l) })
			must(b, ds.Close())
			open(b, dir, 0)
			b.ReportMetric(float64(usage(b, dir)>>20), "cut-MiB")
		})
	}
}
