package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"testing"
)

// profiles names the file of each profile that is wanted.
type profiles struct{ cpu, mem, mutex string }

// start begins profiling. The files are complete when t ends.
func (p profiles) start(t *testing.T) {
	create := func(path string) *os.File {
		f, err := os.Create(path)
		must(t, "create profile", err)
		t.Cleanup(func() { must(t, "write profile", f.Close()) })
		return f
	}
	writeAtEnd := func(name, path string) {
		f := create(path)
		t.Cleanup(func() {
			runtime.GC() // The allocation profile is as of the last collection.
			must(t, "write profile", pprof.Lookup(name).WriteTo(f, 0))
		})
	}
	if p.mem != "" {
		writeAtEnd("allocs", p.mem)
	}
	if p.mutex != "" {
		runtime.SetMutexProfileFraction(10)
		writeAtEnd("mutex", p.mutex)
	}
	if p.cpu != "" {
		must(t, "start CPU profile", pprof.StartCPUProfile(create(p.cpu)))
		t.Cleanup(pprof.StopCPUProfile)
	}
}
