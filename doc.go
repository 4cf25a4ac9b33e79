// Package gossip broadcasts messages by topic among go-libp2p hosts.
//
// [New] mounts a [Node] on an existing host. [Node.Join] enters a topic through
// any one member, [Topic.Publish] sends to all of them, and a [Subscription]
// yields what they send.
//
// # Promises
//
//  1. Once and in order, or you are told. A subscription gets the messages of
//     each publisher's epoch once and in order, starting with the first one
//     published after Join that a neighbour still holds. From there to the newest
//     one that the node learns of, each is delivered or counted in a [Gap].
//  2. Endings lose nothing. If [Topic.Flush], [Topic.Leave] or [Node.Shutdown]
//     returns nil, a neighbour has confirmed every earlier message not already
//     reported as undelivered, and the host can be closed on the next line. A
//     node that leaves gracefully first hands on what its neighbours lack.
//  3. Nothing is left behind. With a topic's last handle go its state, and every
//     stream, goroutine, timer, tag and connection that only it needed.
//  4. A failed stream costs only that stream. What it lost is fetched again.
//  5. About one copy per receiver, however many nodes publish.
//  6. Every message is signed by its publisher.
//  7. Everything is bounded. No peer or reader can grow our memory without limit
//     or stall the rest.
//
// Confirmed means that one neighbour has verified, validated and stored the
// message; it is not a receipt from the whole swarm. Undelivered means
// unconfirmed: the message may have arrived all the same. Nobody can know of the
// messages that a crashed publisher had yet to send. Nothing is stored on disk.
//
// Every method is safe for concurrent use, and may be called from inside a read
// loop or a receipt.
//
// Package bridge connects topics to libp2p pubsub, package metrics exports [Stats]
// to Prometheus, and package testutil starts swarms of real hosts in a test.
package gossip
