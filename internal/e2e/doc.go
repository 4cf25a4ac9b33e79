// Package e2e holds the tests that drive whole nodes through the public API, on
// loopback or on a simulated network. It has no code of its own.
//
// A file's name begins with the promise of package gossip that it guards:
//
//	order_*     1. once and in order, or you are told
//	endings_*   2. endings lose nothing
//	cleanup     3. nothing is left behind
//	healing_*   4. failures of streams, peers and the network heal
//	onecopy     5. about one copy per receiver
//	signatures  6. every message is signed by its publisher
//	bounds_*    7. everything is bounded
//
// Those in reach_* are about members that nobody can dial, share an address, or are alone.
//
// The other tests are named for a part of the API: admission, discovery, log,
// options, stats and validator. Those in host_* show that a node gets along with
// its libp2p host's resource manager, connection manager and circuit relays, and
// readme that the README's program is the one that is compiled.
//
// A helper that serves one subject is in that subject's file. The rest are in:
//
//	helpers_run       transports, leak checks, deadlines and plain assertions
//	helpers_member    a node in a topic, whose every read checks promise 1
//	helpers_scripted  a peer that sends whatever frames a test wants
//	helpers_inspect   a node's stats, streams, heap, receipts and log
//
// Prefer onSimnet for a new test: its time is virtual, so waiting costs nothing.
// Start hosts with newNetwork or newSwarm, which turn libp2p's safeguards on there.
// The soak build tag raises the counts in nosoak_test.go, and adds longer tests. That in
// soak_account keeps an account outside the nodes, for as long as the flag -account says.
package e2e
