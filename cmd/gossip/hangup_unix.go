//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// awaitHangup returns when ctx ends or nobody reads w any more. A write would
// tell us too, but on a quiet topic "gossip sub | head -1" would then hang.
func awaitHangup(ctx context.Context, w io.Writer) {
	const timeoutMillis = 50
	f, ok := w.(*os.File)
	for ok && ctx.Err() == nil {
		// With no events asked for, poll reports only the end of the other side.
		fds := []unix.PollFd{{Fd: int32(f.Fd())}}
		n, err := unix.Poll(fds, timeoutMillis)
		if fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			return
		}
		ok = n == 0 || errors.Is(err, unix.EINTR)
	}
	<-ctx.Done()
}

func isBrokenPipe(err error) bool { return errors.Is(err, unix.EPIPE) }
