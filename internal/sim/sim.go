// Package sim runs swarms of package topic on a simulated network, in virtual time.
// It holds no protocol logic, and opens no socket. One seed replays one run exactly.
//
// The network has a latency for each pair of nodes, an uplink for each node,
// streams that take time to open, crashes, restarts, partitions and hostile members. It has no
// packet loss, no signatures and no cost of computing. A run checks the
// protocol's promises as it goes, and ends with an error if one is broken.
package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// MaxNodes is the size of the largest swarm, counting the nodes that churn brings.
const MaxNodes = 100_000

// These keep a run within a few GiB.
const (
	maxDeliveries = 20_000_000
	maxSources    = 2_000_000 // publishers times nodes
	maxPayloads   = 2 << 30   // bytes
)

// Config describes a run. Start from [Defaults].
type Config struct {
	Seed       uint64
	Nodes      int           // that are honest
	Publishers int           // they are spared by Crash, Outage and Churn
	Messages   int           // from each publisher, one every 200 ms; 0 picks a number that suits Publishers
	Size       int           // of a payload, in bytes
	Bandwidth  int           // of each node's uplink, in bytes per second
	Active     int           // the size of the active view
	Passive    int           // the size of the passive view
	History    time.Duration // how long messages are kept for repair

	Regions bool // the nodes are in five regions, 32 to 115 ms apart and 2 to 12 ms within
	Outage  bool // one of the regions crashes, with the first node

	Hostile float64 // how many hostile members there are to each of the Nodes
	Attack  Attack
	Arrival Arrival

	Undialable float64       // the share of nodes that listen where nobody can reach them; then no node knows at first whether it does
	Stampede   bool          // all nodes join through the first, at one instant
	Crash      float64       // the share of nodes that crash at one instant
	Churn      float64       // the share of nodes replaced each second, while messages are published
	Silent     bool          // crashed nodes vanish, instead of resetting their connections
	Partition  time.Duration // how long half of the nodes are cut off from the others
	Idle       time.Duration // how long to watch the swarm at the end, with nothing published

	// Progress, if set, is told the phase of the run and the share of it that is done.
	Progress func(phase string, done float64)
}

// Defaults returns a run without faults, with the library's default settings.
func Defaults() Config {
	return Config{
		Seed: 1, Nodes: 1000, Publishers: 10, Size: 1024, Bandwidth: 100e6 / 8,
		Active: 8, Passive: 48, History: 2 * time.Minute, Attack: Mixed, Arrival: After,
	}
}

func (c *Config) crashes() int { return int(c.Crash*float64(c.Nodes) + 0.5) }

func (c *Config) hostiles() int { return int(math.Ceil(c.Hostile*float64(c.Nodes) - 1e-6)) }

// Survivors is how many nodes the crash and the outage spare.
func (c *Config) Survivors() int {
	survivors := c.Nodes - c.crashes()
	for address := 0; c.Outage && address < min(c.Nodes, MaxNodes); address++ {
		if regionOf(address) == lostRegion {
			survivors--
		}
	}
	return survivors
}

// messages is Messages, or else enough for steady figures in little time.
func (c *Config) messages() int {
	if c.Messages > 0 {
		return c.Messages
	}
	return min(max(min(200, 500_000/c.Nodes)/c.Publishers, 3), 50)
}

// Check reports the first setting that is out of range.
func (c *Config) Check() error {
	all := c.Nodes + c.hostiles()
	switch {
	case c.Nodes < 2 || c.Nodes > MaxNodes:
		return fmt.Errorf("nodes is %d, want 2 to %d", c.Nodes, MaxNodes)
	case !(c.Hostile >= 0 && (1+c.Hostile)*float64(c.Nodes) <= MaxNodes):
		return fmt.Errorf("hostile is %v to each of %d nodes, want 0 or more, and at most %d nodes in all", c.Hostile, c.Nodes, MaxNodes)
	case c.Attack != Mixed && !slices.Contains(attacks, c.Attack):
		return fmt.Errorf("attack is %q, want withhold, strip, mute or mixed", c.Attack)
	case c.Arrival != Before && c.Arrival != After && c.Arrival != Turn:
		return fmt.Errorf("arrival is %q, want before, after or turn", c.Arrival)
	case c.Outage && !c.Regions:
		return errors.New("an outage takes one region, and needs regions")
	case !(c.Crash >= 0 && c.Crash < 1):
		return fmt.Errorf("crash is %v, want a fraction from 0 to below 1", c.Crash)
	case !(c.Undialable >= 0 && c.Undialable < 1):
		return fmt.Errorf("undialable is %v, want a fraction from 0 to below 1", c.Undialable)
	case c.Survivors() < 2 && c.Outage:
		return fmt.Errorf("the outage and a crash of %v leave fewer than 2 of %d nodes", c.Crash, c.Nodes)
	case c.Survivors() < 2:
		return fmt.Errorf("a crash of %v leaves fewer than 2 of %d nodes", c.Crash, c.Nodes)
	case !(c.Churn >= 0 && c.Churn <= 0.5):
		return fmt.Errorf("churn is %v, want a fraction from 0 to 0.5", c.Churn)
	case c.Publishers < 1 || c.Publishers > c.Survivors():
		return fmt.Errorf("publishers is %d, want 1 to %d, the nodes that survive", c.Publishers, c.Survivors())
	case c.Churn > 0 && c.Publishers == c.Survivors():
		return errors.New("churn spares the publishers, and every node is one")
	case c.Messages < 0 || c.Messages > 10_000:
		return fmt.Errorf("messages is %d, want up to 10000", c.Messages)
	case int64(c.Publishers)*int64(all) > maxSources:
		return fmt.Errorf("%d nodes that each track %d publishers need gigabytes of memory; keep the product within %d", all, c.Publishers, maxSources)
	case int64(c.messages())*int64(c.Publishers*all) > maxDeliveries:
		return fmt.Errorf("%d messages from each of %d publishers to %d nodes are over %d deliveries", c.messages(), c.Publishers, all, maxDeliveries)
	case c.Size < 0 || c.Size > maxMessageSize:
		return fmt.Errorf("size is %d, want 0 to %d bytes", c.Size, maxMessageSize)
	case int64(c.messages()*c.Publishers)*int64(c.Size) > maxPayloads:
		return fmt.Errorf("%d messages of %d bytes need over 2 GiB of memory", c.messages()*c.Publishers, c.Size)
	case c.Partition < 0 || c.Partition > 24*time.Hour:
		return fmt.Errorf("partition is %v, want 0 to 24h", c.Partition)
	case c.Idle < 0 || c.Idle > 24*time.Hour:
		return fmt.Errorf("idle is %v, want 0 to 24h", c.Idle)
	case c.Bandwidth < 1000:
		return fmt.Errorf("bandwidth is %d bytes a second, want at least 1000", c.Bandwidth)
	case c.Active < 1 || c.Passive < 0 || c.History <= 0:
		return fmt.Errorf("views of %d and %d with a history of %v cannot work", c.Active, c.Passive, c.History)
	}
	return nil
}

// Result is what a run measured. With faults, the figures about messages cover
// those published after the first fault. All figures are about honest nodes. Hops and
// latencies leave out what was published in the first minute of an attack.
type Result struct {
	Seed      uint64 `json:"seed"`
	Nodes     int    `json:"nodes"`
	Hostile   int    `json:"hostile,omitempty"` // members beside the Nodes
	Survivors int    `json:"survivors"`         // were there before the first message, and stayed
	Messages  int    `json:"messages"`

	Delivered float64 `json:"delivered"` // the share of the messages that the survivors got
	Missed    int     `json:"missed"`    // deliveries to survivors that did not happen
	Gaps      int     `json:"gaps"`      // messages reported as lost, by any node
	Copies    float64 `json:"copies"`    // payloads received for each one delivered
	Hops      int     `json:"hops"`      // the longest path of any delivery
	HopsP50   int     `json:"hops_p50"`
	P50       int     `json:"p50_ms"`
	P99       int     `json:"p99_ms"`

	Components int     `json:"components"` // connected parts of the overlay at the end
	Neighbors  float64 `json:"neighbors"`  // how many the mean node has
	Contacts   float64 `json:"contacts"`   // the mean size of the passive view

	HostileNeighbors float64 `json:"hostile_neighbors,omitempty"` // of the mean node's Neighbors

	// Traffic is the mean that one node sends, in frames, without transport overhead.
	JoinBytes    int `json:"join_bytes"`    // until the swarm has formed
	MessageBytes int `json:"message_bytes"` // from then on, for each message published

	Idle []Minute `json:"idle,omitempty"`

	// Picture is the overlay at the end, with the first publisher's tree.
	Picture Picture `json:"-"`
}

// A Minute is what an idle swarm did in one minute.
type Minute struct {
	Changes int     `json:"changes"` // of neighbours, over all nodes
	Bytes   int     `json:"bytes"`   // sent by the mean node
	Dials   float64 `json:"dials"`   // by the mean node
}

// Run simulates a swarm. An error other than a bad Config or the context's own
// means that the protocol broke a promise, and names the seed that replays it.
func Run(ctx context.Context, cfg Config) (Result, error) {
	if err := cfg.Check(); err != nil {
		return Result{}, err
	}
	s := &scenario{world: newWorld(ctx, cfg)}
	s.play()
	return s.result, s.err
}
