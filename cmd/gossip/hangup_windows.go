package main

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sys/windows"
)

// awaitHangup waits for ctx alone: on Windows, only a write reveals a closed pipe.
func awaitHangup(ctx context.Context, _ io.Writer) { <-ctx.Done() }

func isBrokenPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}
