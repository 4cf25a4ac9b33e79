package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/libp2p/go-libp2p/core/crypto"
)

// maxKeySize is well above the largest key, RSA with 8192 bits.
const maxKeySize = 16 << 10

// loadKey returns the key in the file at path, or a new one, which it stores
// there unless path is empty.
func loadKey(path string) (crypto.PrivKey, error) {
	if path != "" {
		if key, err := readKey(path); !errors.Is(err, fs.ErrNotExist) {
			return key, err
		}
	}
	key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	if err != nil || path == "" {
		return key, err
	}
	return key, writeKey(path, key)
}

func readKey(path string) (crypto.PrivKey, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	encoded, err := io.ReadAll(io.LimitReader(f, maxKeySize))
	if err != nil {
		return nil, err
	}
	key, err := crypto.UnmarshalPrivateKey(encoded)
	if err != nil {
		return nil, fmt.Errorf("%s is not a private key in libp2p's binary protobuf form, "+
			"and is left as it is: to get a new key, name a file that does not exist", path)
	}
	return key, nil
}

func writeKey(path string, key crypto.PrivKey) error {
	encoded, err := crypto.MarshalPrivateKey(key)
	if err != nil {
		return err
	}
	return createPrivate(path, encoded)
}

// createPrivate writes a file that only its owner can read. It fails if there is one.
func createPrivate(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		// Half a key would be refused on every later start, and half a secret might not be.
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
