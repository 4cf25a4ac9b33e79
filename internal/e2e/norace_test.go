//go:build !race

package e2e

const largestCrowd = 100

const largestMessage = 64 << 20
