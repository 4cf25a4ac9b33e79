//go:build !soak

package gossip_test

// How much the lifecycle tests do. The soak build tag raises these.
const (
	churnVisitors  = 24
	randomPlans    = 20
	realTimeBreaks = 6
)
