package topic

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// Judging is what a topic asks of messages besides the validator's consent.
type Judging struct {
	IDs         bool // calls name the messages, even if there is no validator
	Concurrency int  // how many messages of one source may be in calls at once; 0 for 1
	Rate        judge.Rate
	Owed        time.Duration // by our last stay in the topic: see [Topic.Owed]
}

// judges reports whether every batch passes through the Judge.
func (c *Config) judges() bool { return c.Validate || c.IDs || c.Rate.Limits() }

// relaysEarly reports whether pieces may be passed on before that. Only a whole message is counted against a rate.
func (c *Config) relaysEarly() bool { return (c.EarlyRelay || !c.Validate) && !c.Rate.Limits() }

func (t *Topic) startJudging(replay time.Duration) {
	c := &t.cfg
	t.throttle = judge.NewThrottle(c.Rate, c.Owed)
	t.judge = judge.New(judge.Config{
		Calls: c.Validate || c.IDs, Concurrency: c.Concurrency, Rate: c.Rate,
		Timeout: c.Timeout, HistoryAge: c.HistoryAge, Since: t.origin.Add(-replay),
	}, c.HistoryBytes, judgeEnv{t})
}

// Judged takes a call that Env.Validate was given, with its verdicts.
func (t *Topic) Judged(c *judge.Call) { c.Judge.Return(t.now, c) }

// Revalidate has the messages that the validator has deferred judged again.
func (t *Topic) Revalidate() {
	t.judge.Revalidate()
	for _, f := range t.feeds {
		if f.readBack.judge != nil {
			f.readBack.judge.Revalidate()
		}
	}
}

// Owed returns how long our messages will still count against the rate limit. It may be called at any time.
func (t *Topic) Owed() time.Duration { return t.throttle.Owed(t.now) }

func (e treeEnv) Validate(j *plumtree.Job) {
	t := e.t
	pool := t.history.Roster.Holder(j.Batch.Publisher).Pool
	if j.Batch.Publisher == j.Via { // A neighbour does not wait behind those that it brings.
		pool = history.Established
	}
	t.judge.Add(t.now, judge.Case{
		Batch: j.Batch, Via: j.Via, Voucher: j.Voucher, Pool: int(pool), Line: j.Line(),
		Report: func(b *batch.Batch, through uint64) { t.tree.Validated(t.time(), j, b, through) },
	})
}

func (e treeEnv) DropLine(line any) { e.t.judge.Drop(line) }

type judgeEnv struct{ t *Topic }

func (e judgeEnv) Call(c *judge.Call)   { e.t.env.Validate(c) }
func (e judgeEnv) Shuns(p peer.ID) bool { return e.t.shuns(p) }
func (e judgeEnv) Room() int            { return e.t.tree.RoomInLine() }
func (e judgeEnv) Choked() bool         { return e.t.tree.Choked() }
func (e judgeEnv) Wall() time.Time      { return e.t.tree.Wall(e.t.time()) }

func (e judgeEnv) Invalid(p peer.ID) {
	if t := e.t; p != t.cfg.Self.Publisher { // An earlier epoch of ours comes back as any other source does.
		t.book.Invalid(t.now, p)
		t.dropIfShunned(p)
	}
}
