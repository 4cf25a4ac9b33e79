//go:build !soak

package e2e

// How much the lifecycle tests do. The soak build tag raises these.
const (
	churnVisitors  = 24
	randomPlans    = 20
	realTimeBreaks = 6
	smallCrowds    = 1
)
