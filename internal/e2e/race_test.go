//go:build race

package e2e

// The race detector makes the handshakes of a hundred hosts take minutes.
const largestCrowd = 40
