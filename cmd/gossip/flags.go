package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"
)

var defaultListenAddrs = []ma.Multiaddr{
	ma.StringCast("/ip4/127.0.0.1/tcp/0"),
	ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1"),
}

// nodeFlags are the flags of every command that runs one node.
type nodeFlags struct {
	peers, listen    []string
	keyFile, metrics string
	secretFile       string
	bridged          bool
	store            storeFlags
}

func (f *nodeFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.peers, "peer", nil, "join through the member at `MULTIADDR` (repeatable, or comma-separated)")
	flags.StringArrayVar(&f.listen, "listen", nil, "listen on `MULTIADDR` (likewise; default: 127.0.0.1, TCP and QUIC)")
	flags.StringVar(&f.keyFile, "key", "", "keep the private key in `FILE`, creating it if absent (default: a new key)")
	flags.StringVar(&f.secretFile, "secret", "", "make the topic private, with the secret in `FILE` (see 'gossip secret')")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics and 'gossip status' at `ADDR`, such as 127.0.0.1:9090")
}

func (f *nodeFlags) registerBridged(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.bridged, "bridged", false, "use the topic that 'gossip bridge' shares with libp2p pubsub")
}

// topicArgs checks for a topic, and for nothing after it unless more is set.
func (f *nodeFlags) topicArgs(more bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		// The shell splits "--peer A, B", and B must not pass for a topic or a message.
		comma := slices.ContainsFunc(slices.Concat(f.peers, f.listen), func(list string) bool {
			return strings.HasSuffix(list, ",")
		})
		for _, arg := range args {
			first, _, _ := strings.Cut(strings.TrimPrefix(arg, ","), ",")
			if _, err := ma.NewMultiaddr(first); err == nil && (comma || arg[0] == ',') {
				return fmt.Errorf("a space has split %q from a list of addresses: put the list in quotes", arg)
			}
			comma = comma || arg == ","
		}
		switch {
		case len(args) == 0 || args[0] == "":
			return errors.New("a topic is required")
		case len(args) > 1 && !more:
			return fmt.Errorf("unexpected argument %q after the topic", args[1])
		case f.keyFile == "" && cmd.Flags().Changed("key"): // as from an unset variable
			return errors.New("--key has no file name")
		case f.secretFile == "" && cmd.Flags().Changed("secret"): // which must not make the topic public
			return errors.New("--secret has no file name")
		}
		return f.store.check(cmd)
	}
}

// parseAddrs parses the values of a flag, each a list of addresses.
func parseAddrs(flag string, lists []string) ([]ma.Multiaddr, error) {
	var addrs []ma.Multiaddr
	for _, list := range lists {
		words := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(words) == 0 {
			return nil, usagef("%s has no address", flag)
		}
		for _, word := range words {
			if !strings.HasPrefix(word, "/") {
				return nil, usagef("%s %q is not a multiaddr, such as /ip4/127.0.0.1/tcp/4001", flag, word)
			}
			addr, err := ma.NewMultiaddr(word)
			if err != nil {
				return nil, usagef("%s: %w", flag, err)
			}
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}

// parseListen is parseAddrs for our own addresses, with their default.
func parseListen(lists []string) ([]ma.Multiaddr, error) {
	if len(lists) == 0 {
		return defaultListenAddrs, nil
	}
	addrs, err := parseAddrs("--listen", lists)
	for _, addr := range addrs {
		if _, id := peer.SplitAddr(addr); id != "" {
			return nil, usagef("--listen %s ends in /p2p/ID: drop that, or use --peer to join through it", addr)
		}
	}
	return addrs, err
}

// parsePeers is parseAddrs for full addresses, which it groups by peer.
func parsePeers(flag string, lists []string) ([]peer.AddrInfo, error) {
	addrs, err := parseAddrs(flag, lists)
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		switch transport, id := peer.SplitAddr(addr); {
		case id == "":
			return nil, usagef("%s %s does not end in /p2p/ID: use a full address, as the peer prints it at start", flag, addr)
		case len(transport) == 0:
			return nil, usagef("%s %s says who but not where: use a full address, as the peer prints it at start", flag, addr)
		}
	}
	return peer.AddrInfosFromP2pAddrs(addrs...)
}
