// Package archive keeps the batches of topics in a go-datastore, as docs/store-format.md describes.
//
// It asks little of the datastore: a batch need not be atomic or ordered, and the only query is one
// for each topic that is opened. It links no database, and starts no goroutine.
package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"

	"github.com/ipfs/go-datastore"
)

const (
	version = 1
	root    = "/libp2p-gossip"
)

var (
	versionKey = datastore.RawKey(root + "/version")
	errDamaged = errors.New("damaged value")
)

// A Store is our part of a datastore.
type Store struct{ ds datastore.Batching }

// Open checks the version of the store in ds, or begins one. The caller still owns ds.
func Open(ctx context.Context, ds datastore.Batching) (*Store, error) {
	value, err := ds.Get(ctx, versionKey)
	if errors.Is(err, datastore.ErrNotFound) {
		value = []byte(strconv.Itoa(version))
		if err = ds.Put(ctx, versionKey, value); err == nil {
			err = ds.Sync(ctx, versionKey)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("opening the store: %w", err)
	}
	switch found, err := strconv.Atoi(string(value)); {
	case err != nil || found < 1:
		return nil, fmt.Errorf("the store's version, at the key %s, is damaged: %.20q", versionKey, value)
	case found > version:
		return nil, fmt.Errorf("the store has format version %d, and this release reads up to version %d: use a newer release", found, version)
	}
	return &Store{ds}, nil
}

// A space is the keys of one topic.
type space struct {
	ds     datastore.Batching
	prefix string
}

func (s *Store) space(topic string) space {
	sum := sha256.Sum256([]byte(topic))
	return space{s.ds, fmt.Sprintf("%s/%x/", root, sum[:16])}
}

func (s space) key(name string) datastore.Key { return datastore.RawKey(s.prefix + name) }

// load returns a value without its checksum. Any error but those that isLost knows is the whole datastore's.
func (s space) load(ctx context.Context, name string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	value, err := s.ds.Get(ctx, s.key(name))
	if err != nil && !isLost(err) {
		// A bad block fails one key, again and again, and must not keep us from the others.
		if _, err := s.ds.Get(ctx, versionKey); err != nil {
			return nil, err
		}
		if value, err = s.ds.Get(ctx, s.key(name)); err != nil && !isLost(err) {
			if err = ctx.Err(); err == nil {
				err = errDamaged
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return unseal(name, value)
}

func isLost(err error) bool {
	return errors.Is(err, datastore.ErrNotFound) || errors.Is(err, errDamaged)
}

// changes are sealed values by name. An empty one is a deletion.
type changes map[string][]byte

// save writes one batch, and syncs it.
func (s space) save(ctx context.Context, c changes) error {
	b, err := s.ds.Batch(ctx)
	if err != nil {
		return err
	}
	for name, value := range c {
		if len(value) == 0 {
			err = b.Delete(ctx, s.key(name))
		} else {
			err = b.Put(ctx, s.key(name), value)
		}
		if err != nil {
			return err
		}
	}
	if err := b.Commit(ctx); err != nil {
		return err
	}
	return s.ds.Sync(ctx, datastore.NewKey(s.prefix))
}

// Contacts returns what SaveContacts saved last, or nothing if that is damaged.
func (l *Log) Contacts(ctx context.Context) (envelopes [][]byte, err error) {
	value, err := l.load(ctx, contactsName)
	if err != nil && !isLost(err) {
		return nil, fmt.Errorf("reading contacts from the store: %w", err)
	}
	for d := (decoder{rest: value}); len(d.rest) > 0; {
		if envelope := d.bytes(); !d.failed {
			envelopes = append(envelopes, envelope)
		}
	}
	return envelopes, nil
}

// SaveContacts replaces the topic's contacts. It may run beside any other call.
func (l *Log) SaveContacts(ctx context.Context, envelopes [][]byte) error {
	var e encoder
	for _, envelope := range envelopes {
		e.bytes(envelope)
	}
	if err := l.save(ctx, changes{contactsName: e.seal(contactsName)}); err != nil {
		return fmt.Errorf("saving contacts in the store: %w", err)
	}
	return nil
}
