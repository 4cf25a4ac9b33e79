//go:build unix

package main

import (
	"syscall"
	"testing"
	"time"
)

// cpuTime is what the process has used so far, in user and kernel mode.
func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	must(t, "read CPU time", syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
