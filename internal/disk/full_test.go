package disk

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/syndtr/goleveldb/leveldb/storage"
)

type fillable struct {
	storage.Storage
	full atomic.Bool
}

type fillableFile struct {
	storage.Writer
	full *atomic.Bool
}

func (f *fillable) Create(fd storage.FileDesc) (storage.Writer, error) {
	w, err := f.Storage.Create(fd)
	return fillableFile{w, &f.full}, err
}

func (f fillableFile) Write(p []byte) (int, error) {
	if f.full.Load() {
		n, _ := f.Writer.Write(p[:len(p)/2])
		return n, syscall.ENOSPC
	}
	return f.Writer.Write(p)
}

func TestAFullDiskStillReadsAndLaterWrites(t *testing.T) {
	dir, value := t.TempDir(), make([]byte, 1000)
	folder, err := openFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := &fillable{Storage: folder}
	s := &store{dir: dir, files: files}
	if err := s.open(); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	var stored []datastore.Key
	for i, full := range []bool{false, true, true, true, false, true, false} {
		files.full.Store(full)
		s.retry = time.Time{}
		key := datastore.NewKey(fmt.Sprint(i))
		if err := s.Put(t.Context(), key, value); !full && err == nil {
			stored = append(stored, key)
		} else if !full || !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("write %d: %v", i, err)
		}
		for _, key := range stored {
			if got, err := s.Get(t.Context(), key); !bytes.Equal(got, value) {
				t.Fatalf("after write %d, %s: %v", i, key, err)
			}
		}
	}
}
