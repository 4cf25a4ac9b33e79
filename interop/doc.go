// Package interop tests gossip against other libp2p software: go-libp2p-pubsub,
// go-libp2p-kad-dht, js-libp2p and Kubo, and against its own released version.
// It is a module of its own so that users do not inherit these dependencies. Run
// it with the script named run.
package interop
