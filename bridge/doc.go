// Package bridge connects gossip topics to libp2p pubsub networks, such as
// gossipsub, with the author of each message intact.
//
// Applications call [Join] in place of [gossip.Node.Join]. On such a topic each
// payload travels in an envelope: a pubsub message that its author signed. One or
// more nodes also run a [Gateway], which carries envelopes, as signed, to and from
// pubsub peers over /floodsub/1.0.0. Since nobody signs a message again, any
// number of gateways give one copy and no loop.
//
// Pubsub neither orders, confirms nor repairs messages, so those promises of
// package gossip end at the gateway. docs/interop.md has the details.
package bridge
