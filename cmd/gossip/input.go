package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync/atomic"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	maxMessageSize = gossip.DefaultMaxMessageSize
	utf8BOM        = "\xef\xbb\xbf"
)

var errTooLong = fmt.Errorf("%w: the limit is %d bytes", gossip.ErrTooLarge, maxMessageSize)

// item is a message from the user, or the reason why there is none. Input goes
// on after an error only if it matches gossip.ErrTooLarge.
type item struct {
	kind   string // with number, where it came from: "line 3"
	number int
	data   []byte
	err    error
}

func (i item) String() string {
	if i.number == 0 {
		return i.kind
	}
	return fmt.Sprintf("%s %d", i.kind, i.number)
}

func argumentItems(args []string) iter.Seq[item] {
	return func(yield func(item) bool) {
		for i, arg := range args {
			if !yield(item{kind: "message", number: i + 1, data: []byte(arg)}) {
				return
			}
		}
	}
}

// rawItem yields all of r, untouched.
func rawItem(r io.Reader) iter.Seq[item] {
	return func(yield func(item) bool) {
		data, err := io.ReadAll(io.LimitReader(r, maxMessageSize+1))
		if len(data) > maxMessageSize {
			data, err = nil, errTooLong
		}
		yield(item{kind: "stdin", data: data, err: err})
	}
}

// lineItems yields the lines of r without their endings.
func lineItems(r io.Reader) iter.Seq[item] {
	return func(yield func(item) bool) {
		in := bufio.NewReaderSize(r, len(utf8BOM)+maxMessageSize+len("\r\n"))
		for number := 1; ; number++ {
			line, err := in.ReadSlice('\n')
			if number == 1 {
				if name := wideEncoding(line, in); name != "" {
					yield(item{kind: "stdin", err: fmt.Errorf(
						"it is %s text: convert it, as with 'iconv -f %[1]s -t UTF-8', or send it whole with 'pub --raw'", name)})
					return
				}
				line = bytes.TrimPrefix(line, []byte(utf8BOM))
			}

			next := item{kind: "line", number: number}
			switch data := trimLineEnding(line); {
			case err != nil && err != io.EOF && err != bufio.ErrBufferFull:
				next.err = err
			case len(line) == 0:
				return
			case len(data) > maxMessageSize:
				next.err = errTooLong
			default:
				next.data = bytes.Clone(data)
			}
			if !yield(next) {
				return
			}

			for err == bufio.ErrBufferFull { // skip the rest of a long line
				if _, err = in.ReadSlice('\n'); err != nil && err != io.EOF && err != bufio.ErrBufferFull {
					yield(item{kind: "line", number: number, err: err})
				}
			}
			if err != nil {
				return
			}
		}
	}
}

// lineWatcher notes whether what has been read stops in the middle of a line.
type lineWatcher struct {
	io.Reader
	midLine atomic.Bool
}

func (w *lineWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if n > 0 {
		w.midLine.Store(p[n-1] != '\n')
	}
	return n, err
}

func trimLineEnding(line []byte) []byte {
	line, ended := bytes.CutSuffix(line, []byte("\n"))
	if ended {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return line
}

// wideEncoding names the encoding of a text that cannot be split at the byte
// '\n'. It goes by the first line and what has come with it, and waits for no more.
func wideEncoding(firstLine []byte, rest *bufio.Reader) string {
	const sampleSize = 256
	more, _ := rest.Peek(min(rest.Buffered(), sampleSize)) // buffered, so it cannot fail
	sample := string(firstLine[:min(len(firstLine), sampleSize)]) + string(more)
	switch {
	case strings.HasPrefix(sample, "\xff\xfe\x00\x00"), strings.HasPrefix(sample, "\x00\x00\xfe\xff"):
		return "UTF-32"
	case strings.HasPrefix(sample, "\xff\xfe"), strings.HasPrefix(sample, "\xfe\xff"):
		return "UTF-16"
	}

	// With no byte order mark, Latin text shows by its zeros in every other byte.
	var zeros [2]int
	for i := range len(sample) {
		if sample[i] == 0 {
			zeros[i%2]++
		}
	}
	most := max(3, len(sample)/2*3/4)
	switch {
	case zeros[0] == 0 && zeros[1] >= most:
		return "UTF-16LE"
	case zeros[1] == 0 && zeros[0] >= most:
		return "UTF-16BE"
	}
	return ""
}

// readInBackground lets its caller stop waiting for items. Nothing interrupts a
// read of stdin, so the goroutine may outlast ctx; it ends with the process.
func readInBackground(ctx context.Context, items iter.Seq[item]) <-chan item {
	const backlog = 64
	ch := make(chan item, backlog)
	go func() {
		defer close(ch)
		for item := range items {
			select {
			case ch <- item:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ch
}
