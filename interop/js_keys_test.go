package interop

import (
	"bytes"
	"crypto/rand"
	"encoding/asn1"
	"math/big"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// respellingKey gives its signatures of batches another form, which Go takes all the same.
type respellingKey struct {
	crypto.PrivKey
	respell func(signature []byte) ([]byte, error)
}

func (k respellingKey) Sign(data []byte) ([]byte, error) {
	signature, err := k.PrivKey.Sign(data)
	if err != nil || !bytes.HasPrefix(data, []byte("libp2p-gossip-tree/batch/")) {
		return signature, err
	}
	return k.respell(signature)
}

func withHighS(signature []byte) ([]byte, error) {
	var parts crypto.ECDSASig
	if _, err := asn1.Unmarshal(signature, &parts); err != nil {
		return nil, err
	}
	order, _ := new(big.Int).SetString("fffffffffffffffffffffffffffffffebaaedce6af48a03bbfd25e8cd0364141", 16)
	parts.S.Sub(order, parts.S)
	return asn1.Marshal(parts)
}

func withTrailingByte(signature []byte) ([]byte, error) { return append(signature, 0), nil }

// If the client took these for its member's forgeries, one publisher could cut every client off.
func TestJSClientKeepsAMemberThatRelaysOddSignatures(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.TCP)
	m := newMembers(t, hosts, 1)[0]
	l := joinThrough(t, m, fields{"peerTimeout": 1000})
	l.expect("neighbor-up")
	l.loose = false
	publishAs := func(keyType int, respell func([]byte) ([]byte, error)) peer.ID {
		key, _, err := crypto.GenerateKeyPairWithReader(keyType, 0, rand.Reader)
		check(t, err)
		author := newMember(t, hosts.AddNode(testutil.WithKey(respellingKey{key, respell})),
			gossip.WithBootstrap(m.Info()), gossip.WithAdmission(func(p peer.ID) bool { return p != l.info.ID }))
		author.publish("odd")
		m.expectMessages(author.ID(), "odd")
		return author.ID()
	}

	l.expectMessages(publishAs(crypto.Secp256k1, withHighS), "odd")
	publishAs(crypto.ECDSA, withTrailingByte)
	l.expectGap("", "uncertain", 0)
	m.publish("plain")
	l.expectMessages(m.ID(), "plain")
}
