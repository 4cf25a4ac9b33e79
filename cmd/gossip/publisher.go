package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// countTimeout is how long we read on, after giving up, to count what is left.
const countTimeout = 250 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// publisher publishes the user's input, and accounts for every message in it.
type publisher struct {
	*session
	wait    time.Duration // for neighbors; with zero, messages wait in the node instead
	confirm int           // how many of them a message needs
	durable bool
	probe   *probe // the latest, if durable
	// midMessage, if set, reports whether input that has stalled owes the end of a message.
	midMessage func() bool

	total    uint64 // messages in the input so far
	tooLarge uint64
	unsent   uint64
	why      error // why publishing stopped early
	unread   bool  // it did, and the input has more than we counted
}

// consume publishes items until they end, ctx does, or nobody takes them.
func (p *publisher) consume(ctx context.Context, items iter.Seq[item]) {
	input := readInBackground(p.ctx, items)
	if err := p.publishAll(ctx, input); err != nil {
		p.abandon(input, err)
	}
}

// publishAll returns nil at the end of the input.
func (p *publisher) publishAll(ctx context.Context, input <-chan item) error {
	for {
		select {
		case <-ctx.Done():
			return errInterrupted
		case next, ok := <-input:
			if !ok {
				return nil
			}
			if err := p.publish(ctx, next); err != nil {
				return err
			}
		}
	}
}

func (p *publisher) publish(ctx context.Context, next item) error {
	err := next.err
	if err != nil && !errors.Is(err, gossip.ErrTooLarge) {
		return inputError{fmt.Errorf("%s: %w", next, err)}
	}
	p.total++
	if err == nil {
		err = p.awaitNeighbors(ctx)
	}
	if err == nil && p.durable {
		err = p.publishDurably(ctx, next.data)
	} else if err == nil {
		err = p.topic.Publish(ctx, next.data)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, gossip.ErrTooLarge):
		p.tooLarge++
		p.console.printf("%s is refused: %v", next, err)
		return nil
	case ctx.Err() != nil:
		err = errInterrupted
	}
	p.unsent++
	return err
}

// inputError is input that we cannot read, or split into messages.
type inputError struct{ error }

// awaitNeighbors holds the input back while too few take it. The node would
// accept it all, and forget what outgrew its history.
func (p *publisher) awaitNeighbors(ctx context.Context) error {
	if p.wait == 0 || len(p.topic.Neighbors()) >= p.confirm {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.wait)
	defer cancel()
	err := p.topic.WaitNeighbors(ctx, p.confirm)
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if found := len(p.topic.Neighbors()); found > 0 {
		return fmt.Errorf("only %s in topic %q within %v, and --confirm is %d", plural(found, "neighbor"), p.name, p.wait, p.confirm)
	}
	if p.private {
		return fmt.Errorf("no neighbor in topic %q with the same --secret within %v", p.name, p.wait)
	}
	return fmt.Errorf("no neighbor in topic %q within %v", p.name, p.wait)
}

// abandon counts the rest of the input, as far as it is there, as not sent.
func (p *publisher) abandon(input <-chan item, why error) {
	p.why = why
	timeout := time.After(countTimeout)
	for {
		select {
		case _, ok := <-input:
			if !ok {
				return
			}
			p.total++
			p.unsent++
		case <-timeout:
			if p.midMessage != nil && p.midMessage() {
				p.total++
				p.unsent++
			}
			p.unread = p.unsent > 0
			return
		}
	}
}

// finish shuts the node down, and returns nil if every message was confirmed.
func (p *publisher) finish(force context.Context) error {
	var causes []error
	if p.tooLarge > 0 {
		causes = append(causes, fmt.Errorf("  %d too large", p.tooLarge))
	}
	if p.unsent > 0 {
		causes = append(causes, fmt.Errorf("  %d not sent: %w", p.unsent, p.why))
	}
	failed := p.tooLarge + p.unsent

	err := p.shutdown(force)
	if undelivered, ok := errors.AsType[*gossip.UndeliveredError](err); ok {
		failed += undelivered.Count
		why := err.Error()
		if force.Err() != nil {
			why = "interrupted twice"
		}
		causes = append(causes, fmt.Errorf("  %d sent, but unconfirmed: %s", undelivered.Count, why))
		if p.durable && force.Err() == nil {
			causes = append(causes, errors.New("  "+keeperHint))
		}
		err = nil
	}
	if failed > 0 {
		summary := fmt.Sprintf("%d of %s not confirmed", failed, plural(p.total, "message"))
		if p.unread {
			summary += ", and the input had not ended"
		}
		err = errors.Join(fmt.Errorf("%s:\n%w", summary, errors.Join(causes...)), err)
	}
	if unreadable, ok := errors.AsType[inputError](p.why); ok {
		return errors.Join(unreadable, err)
	}
	return err
}
