// Durable sets a keeper beside NATS JetStream with file storage: how fast each confirms
// messages that it has synced, and how fast it replays them after a restart.
//
//	go -C bench run ./durable
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"
)

const payloadSize = 1 << 10

// A broker stores count messages in a folder, or reads them back from it, and says how long that took.
type broker struct {
	name          string
	store, replay func(ctx context.Context, dir string, count int) (time.Duration, error)
}

var brokers = [...]broker{{"ours", storeOurs, replayOurs}, {"JetStream", storeJetStream, replayJetStream}}

func main() {
	count := flag.Int("messages", 300_000, "how many to store in each round")
	rounds := flag.Int("rounds", 3, "how often each system runs")
	flag.Parse()
	if *count < 1 || *count > 5_000_000 || *rounds < 1 {
		log.Fatal("want 1 to 5,000,000 messages, and at least one round")
	}
	if err := run(context.Background(), os.Stdout, *count, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, count, rounds int) error {
	var stored, replayed [len(brokers)][]float64
	for round := range rounds {
		for turn := range brokers {
			i := (turn + round) % len(brokers)
			store, replay, err := brokers[i].measure(ctx, count)
			if err != nil {
				return fmt.Errorf("%s: %w", brokers[i].name, err)
			}
			stored[i], replayed[i] = append(stored[i], store), append(replayed[i], replay)
		}
	}
	_, err := fmt.Fprintf(out, "| Messages of 1 KiB a second | Ours | JetStream | Ratio |\n| --- | ---: | ---: | ---: |\n%s%s",
		row("synced and confirmed", stored[0], stored[1]), row("replayed", replayed[0], replayed[1]))
	return err
}

func (b broker) measure(ctx context.Context, count int) (stored, replayed float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "durable")
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	runtime.GC()
	storing, err := b.store(ctx, dir, count)
	if err != nil {
		return 0, 0, fmt.Errorf("store: %w", err)
	}
	runtime.GC()
	replaying, err := b.replay(ctx, dir, count)
	if err != nil {
		return 0, 0, fmt.Errorf("replay: %w", err)
	}
	return float64(count) / storing.Seconds(), float64(count) / replaying.Seconds(), nil
}

func row(title string, ours, theirs []float64) string {
	ratios := make([]float64, len(ours))
	for i := range ratios {
		ratios[i] = ours[i] / theirs[i]
	}
	return fmt.Sprintf("| %s | %s | %s | %s |\n", title, spread("%.0f", ours), spread("%.0f", theirs), spread("%.2fx", ratios))
}

// spread gives the median, the lowest and the highest.
func spread(format string, values []float64) string {
	v := slices.Sorted(slices.Values(values))
	return fmt.Sprintf(format+" ("+format+"–"+format+")", v[len(v)/2], v[0], v[len(v)-1])
}

// payloads returns a function that numbers one buffer of noise.
func payloads() func(i int) []byte {
	payload := make([]byte, payloadSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	return func(i int) []byte {
		binary.BigEndian.PutUint64(payload, uint64(i))
		return payload
	}
}

func expect(payload []byte, i int) error {
	if len(payload) != payloadSize || binary.BigEndian.Uint64(payload) != uint64(i) {
		return fmt.Errorf("message %d is missing, damaged or out of turn", i)
	}
	return nil
}
