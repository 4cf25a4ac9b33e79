package main

import (
	"syscall"
	"testing"
	"time"
)

// cpuTime is what the process has used so far, in user and kernel mode.
func cpuTime(t *testing.T) time.Duration {
	process, err := syscall.GetCurrentProcess()
	must(t, "read CPU time", err)
	var created, exited, kernel, user syscall.Filetime
	must(t, "read CPU time", syscall.GetProcessTimes(process, &created, &exited, &kernel, &user))
	ticks := func(f syscall.Filetime) time.Duration {
		return time.Duration(f.HighDateTime)<<32 | time.Duration(f.LowDateTime)
	}
	return (ticks(kernel) + ticks(user)) * 100 * time.Nanosecond
}
