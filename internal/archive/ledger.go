package archive

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The first publishers get an account each. The rest share the others, by hash, so that
// no number of them takes more memory, or pushes one of the first below an account's share.
const (
	ownAccounts = 256
	accounts    = 512
)

// An account is one holder of space. A source stays in the account in which it began.
type account struct {
	owner uint64 // a hash of the publisher
	bytes uint64 // 0 if the account is free
	from  uint64 // it has nothing in earlier segments
}

type ledger [accounts]account

// assign picks the account for a new source of a publisher.
func (l *ledger) assign(publisher peer.ID) uint64 {
	sum := sha256.Sum256([]byte(publisher))
	owner := binary.BigEndian.Uint64(sum[:])
	i := slices.IndexFunc(l[:ownAccounts], func(a account) bool { return a.bytes > 0 && a.owner == owner })
	if i < 0 {
		i = slices.IndexFunc(l[:ownAccounts], func(a account) bool { return a.bytes == 0 })
	}
	if i < 0 {
		return ownAccounts + owner%(accounts-ownAccounts)
	}
	l[i].owner = owner
	return uint64(i)
}

func (l *ledger) charge(at entry) {
	a, id := &l[at.account], at.place/segmentPlaces
	if a.bytes == 0 || id < a.from {
		a.from = id
	}
	a.bytes += at.size
}

func (l *ledger) total() (bytes uint64) {
	for i := range l {
		bytes += l[i].bytes
	}
	return bytes
}

// share is the most that each account may keep, if all are to fit in room.
func (l *ledger) share(room uint64) uint64 {
	var sizes [accounts]uint64
	for i := range l {
		sizes[i] = l[i].bytes
	}
	slices.Sort(sizes[:])
	for i, size := range sizes {
		if even := room / uint64(accounts-i); size > even {
			return even
		}
		room -= size
	}
	return math.MaxUint64
}

// start is the first segment in which an account that is over its share may have a record.
func (l *ledger) start(share uint64) uint64 {
	id := uint64(math.MaxUint64)
	for i := range l {
		if l[i].bytes > share {
			id = min(id, l[i].from)
		}
	}
	return id
}

// pass notes that the accounts that are still over their share have nothing up to a segment's end.
func (l *ledger) pass(share, id uint64) {
	for i := range l {
		if l[i].bytes > share {
			l[i].from = max(l[i].from, id+1)
		}
	}
}
