module github.com/golibp2pgossip/go-libp2p-gossip/interop

go 1.26.6

require (
	github.com/libp2p/go-libp2p v0.52.0
	github.com/libp2p/go-libp2p-kad-dht v0.43.1
	github.com/libp2p/go-libp2p-pubsub v0.19.0
	github.com/golibp2pgossip/go-libp2p-gossip v0.0.0
)

replace github.com/golibp2pgossip/go-libp2p-gossip => ../

// Some npm packages ship Go files.
ignore ./js/node_modules
