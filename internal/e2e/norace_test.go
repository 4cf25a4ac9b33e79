//go:build !race

package e2e

const largestCrowd = 100
