package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	defaultRetain     = duration(7 * day)
	defaultRetainSize = byteSize(10 << 30)

	// storeReminder is how often we repeat that the disk still fails.
	storeReminder = time.Minute
)

// storeFlags say whether a node keeps its topics on disk, and how much of them.
type storeFlags struct {
	dir  string
	age  duration
	size byteSize
}

func (f *storeFlags) register(cmd *cobra.Command) {
	f.age, f.size = defaultRetain, defaultRetainSize
	cmd.Flags().StringVar(&f.dir, "store", "", "keep the topic's messages in the folder `DIR`, and serve them to members")
	cmd.Flags().Var(&f.age, "retain", "with --store, delete messages older than `DURATION`, such as 12h or 30d")
	cmd.Flags().Var(&f.size, "retain-size", "with --store, keep at most `SIZE` of each topic, such as 500MB")
}

func (f *storeFlags) check(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case f.dir == "" && given("store"):
		return errors.New("--store has no folder name")
	case f.dir == "" && (given("retain") || given("retain-size")):
		return errors.New("--retain and --retain-size need a folder to keep the messages in: add --store DIR")
	case f.dir == "":
		return nil
	case f.age <= 0:
		return fmt.Errorf("--retain %v is not positive", f.age)
	case f.size < maxMessageSize:
		return fmt.Errorf("--retain-size %v is less than one message may take, %v: give a unit, as in 500MB", f.size, byteSize(maxMessageSize))
	}
	return nil
}

func (f *storeFlags) retention() gossip.TopicOption {
	return gossip.WithRetention(time.Duration(f.age), int64(f.size))
}

// storeErr returns why writes to the store fail, or nil.
func (s *session) storeErr() error {
	for _, t := range s.topics {
		if err := t.topic.StoreErr(); err != nil {
			return err
		}
	}
	return nil
}

// watchStore reports on writes until the session ends. The library logs the reads that fail.
func (s *session) watchStore() {
	var failing bool
	var saidAt time.Time
	for ticks := time.Tick(reportInterval); ; {
		select {
		case <-ticks:
		case <-s.ctx.Done():
			return
		}
		err := s.storeErr()
		switch {
		case err != nil && (!failing || time.Since(saidAt) >= storeReminder):
			s.console.printf("store down: %v; still relaying and trying again, but confirming nothing", err)
			saidAt = time.Now()
		case err == nil && failing:
			s.console.printf("store up: writing works again")
		}
		failing = err != nil
	}
}
