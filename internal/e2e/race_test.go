//go:build race

package e2e

// The race detector makes the handshakes of a hundred hosts take minutes.
const largestCrowd = 40

// Its shadow memory would take tens of gigabytes for the full size.
const largestMessage = 4 << 20
