//go:build unix

package interop

import "testing"

// The example page's tests are in TypeScript, since Playwright is. They drive
// Chromium against real gossip processes, and fail if either is missing.
func TestExamplePage(t *testing.T) {
	for _, name := range []string{"page", "start"} {
		t.Run(name, func(t *testing.T) {
			cmd := command(t, "node", "--test", "--test-reporter=spec", "example/test/"+name+".test.ts")
			cmd.Dir, cmd.Stdout = "../js", cmd.Stderr
			check(t, cmd.Run())
		})
	}
}
