// Package testutil runs gossip nodes on real libp2p hosts inside a test, and
// breaks the network between them.
//
// [NewSwarm] starts a number of nodes in one call. [NewNetwork] starts empty,
// for tests that add hosts and nodes one by one. Either way the test's cleanup
// closes everything.
//
// The [Transport] is loopback sockets or [Simnet]. On Simnet, under
// [testing/synctest], minutes of timeouts pass in moments; TCP and its stream
// multiplexer fail in ways of their own, which only loopback shows. [Run] runs
// one test on several transports.
//
// These faults work on every transport:
//
//	network.Link(a, b).Freeze()   silence, until Heal
//	network.Link(a, b).Cut()      connections fail, and dials too until Heal
//	network.Link(a, b).Slow(n)    n bytes a second
//	network.Partition(as, bs)     silence between two groups
//	node.Kill()                   a crash that nobody is told of
//	node.Restart()                a crash, then the same key and address
//
// On Simnet, options make hosts as they are on the internet: [WithSafeguards],
// [WithPublicAddrs], [WithFirewall], [WithNAT], [WithSharedIP] and [WithBandwidth].
// [WithLatency] and [WithRegions] set them apart.
//
// [CheckClean] asserts that a node left nothing behind on its host.
package testutil
