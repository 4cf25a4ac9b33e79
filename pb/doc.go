// Package pb holds the frames of the wire protocol, generated from gossip.proto.
//
// Applications do not need it; it is for tools that speak the protocol
// themselves. After a change to gossip.proto, run
//
//	go generate ./pb
package pb

//go:generate go run -C ../.ci/protogen . ../../pb/gossip.proto
