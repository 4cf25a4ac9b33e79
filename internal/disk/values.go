package disk

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/syndtr/goleveldb/leveldb"
	lderrors "github.com/syndtr/goleveldb/leveldb/errors"
	"github.com/syndtr/goleveldb/leveldb/util"
)

// LevelDB writes a value four or five times on its way down the levels. So large
// ones are appended to files of our own, once, and LevelDB gets a pointer.
const (
	largeValue   = 32 << 10
	fileSize     = 16 << 20
	valuesFolder = "values"

	// The first byte of each value in LevelDB.
	inline, pointed = 0, 1
	// The key that a pointer was made for is kept under this prefix and the pointer.
	ownerPrefix = "#"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("a value is damaged")
)

type pointer struct {
	Tag                    byte
	File                   uint64
	Offset, Size, Checksum uint32
}

func (p pointer) bytes() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, p) // It fails only for a type of no fixed size.
	return b
}

func parsePointer(b []byte) (p pointer, ok bool) {
	n, err := binary.Decode(b, binary.BigEndian, &p)
	return p, err == nil && n == len(b) && p.Tag == pointed
}

// A tail is the file to which large values go. None is appended to after a failure or a restart.
type tail struct {
	file  *os.File
	id    uint64
	size  uint32
	dirty bool
}

func (t *tail) sync() error {
	if !t.dirty {
		return nil
	}
	t.dirty = false
	return t.file.Sync()
}

func (t *tail) close() {
	if t.file != nil {
		t.file.Close()
	}
	*t = tail{id: t.id}
}

func (s *store) path(file uint64) string {
	return filepath.Join(s.dir, valuesFolder, fmt.Sprintf("%016x", file))
}

func (s *store) valueFiles() (ids []uint64, err error) {
	files, err := os.ReadDir(filepath.Join(s.dir, valuesFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if id, err := strconv.ParseUint(file.Name(), 16, 63); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (s *store) nextTail() error {
	if err := s.tail.sync(); err != nil {
		return err
	}
	s.tail.close()
	dir := filepath.Join(s.dir, valuesFolder)
	if s.tail.id == 0 {
		ids, err := s.valueFiles()
		if err = errors.Join(err, os.MkdirAll(dir, 0o700), syncDir(s.dir)); err != nil {
			return err
		}
		s.tail.id = slices.Max(append(ids, 0))
	}
	s.tail.id++
	file, err := os.OpenFile(s.path(s.tail.id), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	s.tail.file = file
	return syncDir(dir)
}

// put adds a value to a batch, which must not be written before the tail is synced.
func (s *store) put(b *leveldb.Batch, key, value []byte) error {
	if len(value) < largeValue {
		b.Put(key, append([]byte{inline}, value...))
		return nil
	}
	if s.tail.file == nil || s.tail.size >= fileSize {
		if err := s.nextTail(); err != nil {
			return err
		}
	}
	if _, err := s.tail.file.Write(value); err != nil {
		return err
	}
	p := pointer{pointed, s.tail.id, s.tail.size, uint32(len(value)), crc32.Checksum(value, castagnoli)}.bytes()
	s.tail.size, s.tail.dirty = s.tail.size+uint32(len(value)), true
	b.Put(key, p)
	b.Put(append([]byte(ownerPrefix), p...), key)
	return nil
}

// resolve turns what LevelDB holds into the value.
func (s *store) resolve(held []byte) ([]byte, error) {
	if len(held) > 0 && held[0] == inline {
		return held[1:], nil
	}
	p, ok := parsePointer(held)
	if !ok {
		return nil, errDamaged
	}
	file, err := os.Open(s.path(p.File))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	value := make([]byte, p.Size)
	if _, err := file.ReadAt(value, int64(p.Offset)); err != nil || crc32.Checksum(value, castagnoli) != p.Checksum {
		return nil, errors.Join(errDamaged, err)
	}
	return value, nil
}

// sweep removes the files of which a quarter is dead, and moves what lives in them to the tail.
func (s *store) sweep(ctx context.Context) error {
	ids, err := s.valueFiles()
	for _, id := range ids {
		// A full disk fails the moving, and needs the other files removed all the more.
		if failure := s.sweepFile(id); err == nil {
			err = failure
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

func (s *store) sweepFile(id uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	info, err := os.Stat(s.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	live, size, owners := map[string][]byte{}, int64(0), new(leveldb.Batch)
	it := s.db.NewIterator(util.BytesPrefix(binary.BigEndian.AppendUint64(append([]byte(ownerPrefix), pointed), id)), lenient)
	defer it.Release()
	for it.Next() {
		owners.Delete(it.Key())
		held, err := s.db.Get(it.Value(), nil)
		if err != nil && !errors.Is(err, leveldb.ErrNotFound) && !lderrors.IsCorrupted(err) {
			return err
		}
		if p, ok := parsePointer(held); ok && bytes.Equal(held, it.Key()[len(ownerPrefix):]) {
			live[string(it.Value())], size = held, size+int64(p.Size)
		}
	}
	if err := it.Error(); err != nil || 4*size > 3*info.Size() {
		return err
	}
	if id == s.tail.id {
		s.tail.close()
	}
	for key, held := range live {
		if live[key], err = s.resolve(held); errors.Is(err, errDamaged) {
			delete(live, key)
		} else if err != nil {
			return err
		}
	}
	it.Release()
	if err = s.write(owners, live); err != nil && len(live) > 0 {
		return err
	}
	_ = os.Remove(s.path(id)) // Windows refuses while it is being read, and the next sweep tries again.
	return err
}
