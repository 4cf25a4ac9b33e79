package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// The account's promises about cursors and stores:
//
//   - A reader that resumes is held to the others as if it had never stopped.
//   - CaughtUp comes once, to a reader that resumes or replays, and after the past.
//   - A message that is confirmed to a durable publisher is on as many disks of others as it asks for.
//   - A disk has every message since its first use, or says that it may lack it.
//   - With a keeper that was always there and well, a reader that resumes gets no gap.

// A checkpoint is a cursor, and the application's own record that was saved with it.
type checkpoint struct {
	cursor []byte
	at     instant
	record
}

// save takes a checkpoint, in a batch that has been read up to a mark unless that is zero.
func (r *reader) save(unread cursor.Mark) {
	r.saved = &checkpoint{r.queue.Cursor(unread), r.node.w.now, r.record}
	r.saved.tracks = slices.Clone(r.tracks)
}

// maySave follows each event.
func (r *reader) maySave(unread cursor.Mark) {
	if w := r.node.w; w.savesOneIn > 0 && w.rand.IntN(w.savesOneIn) == 0 {
		r.save(unread)
	}
}

// resume has a new reader go on from a checkpoint.
func (r *reader) resume(from *checkpoint) {
	r.record, r.resumed, r.behind = from.record, true, true
	r.tracks = slices.Clone(from.tracks)
}

// isWellKept reports whether the reader has resumed, and a keeper has all that it is owed.
func (r *reader) isWellKept() bool {
	d := r.node.w.account.keeper
	return r.resumed && d != nil && r.joined > d.since+time.Hour && !d.incomplete.After(origin.Add(d.since))
}

// checkKept holds a gap against what the keeper has. A message may never have reached it, if validators stood in its way.
func (r *reader) checkKept(gap topic.Event) {
	w := r.node.w
	if !r.isWellKept() || gap.Kind == topic.GapRejected || r.node.topic.Leaving() || r.queue.Finished() {
		return
	}
	kept := gap.Kind == topic.GapUncertain
	if gap.First > 0 {
		_, kept = w.publisherOf(gap.Source).outbox.messages[gap.First-1].syncedAt[w.account.keeper]
	}
	if kept {
		w.violated("%s has resumed beside a keeper that has everything, and gets a gap of kind %d: %d of %q", r.node, gap.Kind, gap.Count, string(gap.Source.Publisher))
	}
}

func (r *reader) hearCaughtUp() {
	w := r.node.w
	if !r.behind {
		w.violated("%s is told that it has caught up, and was not behind", r.node)
	}
	if r.behind = false; !r.isWellKept() {
		return
	}
	for _, publisher := range w.publishers {
		count := 0
		for i, m := range publisher.outbox.messages {
			if at, ok := m.syncedAt[w.account.keeper]; ok && at < r.opened-peerTimeout { // The keeper that it asks may be a little behind.
				count = i + 1
			}
		}
		if seq := r.untold(publisher, count); seq > 0 {
			w.violated("%s is told that it has caught up before message %d of %s", r.node, seq, publisher)
		}
	}
}

// synced notes a batch that has reached a disk for good.
func (a *account) synced(d *disk, b *batch.Batch) {
	publisher := a.w.publisherOf(b.Source)
	for seq, item := range b.All() {
		m := publisher.outbox.messages[seq-1]
		if m.syncedAt == nil {
			m.syncedAt = map[*disk]instant{}
		}
		if m.syncedAt[d] = a.w.now; !item.Stub && d != publisher.disk {
			m.disks++
		}
	}
}

// storeDebt describes a message that a keeper lacks and does not admit to, or returns "".
func (a *account) storeDebt(n, publisher *node, known int) string {
	for i, m := range publisher.outbox.messages[:known] {
		if _, has := m.syncedAt[n.disk]; !has && m.born > n.disk.since && origin.Add(m.born).After(n.disk.incomplete) {
			return fmt.Sprintf("the disk of %s lacks message %d of %s/%d, and does not say so", n, i+1, publisher, publisher.source().Epoch)
		}
	}
	return ""
}
