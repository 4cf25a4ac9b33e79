package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/syndtr/goleveldb/leveldb/storage"
)

// An empty file marks a folder as ours. Its name has the folder's version, so no crash leaves half of it.
const (
	markerPrefix = "GOSSIP-STORE-"
	marker       = markerPrefix + "1"

	windowsSharingViolation = syscall.Errno(32)
)

// A folder is LevelDB's files, locked against other processes.
type folder struct {
	storage.Storage
	dir string
}

func openFolder(dir string) (folder, error) {
	if err := claim(dir); err != nil {
		return folder{}, err
	}
	files, err := storage.OpenFile(dir, false)
	if errors.Is(err, syscall.EAGAIN) || runtime.GOOS == "windows" && errors.Is(err, windowsSharingViolation) {
		err = errors.New("another process is using it")
	}
	return folder{files, dir}, err
}

// claim makes sure that the folder is ours, and touches none that is not.
func claim(dir string) error {
	if dir == "" {
		return errors.New("the folder has no name")
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return errors.New("it is a file, and a store needs a folder")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	foreign := ""
	for _, file := range files {
		switch name := file.Name(); {
		case name == marker:
			return nil
		case strings.HasPrefix(name, markerPrefix):
			return fmt.Errorf("the folder has version %s, and this release reads version 1: use a newer release", name[len(markerPrefix):])
		case name != "lost+found" && name != ".DS_Store":
			foreign = name
		}
	}
	if foreign != "" {
		return fmt.Errorf("the folder is not a store, and holds other files, such as %q: name an empty or a new one", foreign)
	}
	if err := os.WriteFile(filepath.Join(dir, marker), nil, 0o600); err != nil {
		return err
	}
	_ = syncDir(filepath.Dir(filepath.Clean(dir))) // We may not be allowed to open the parent.
	return syncDir(dir)
}

// Create syncs the name of a new journal, which LevelDB does not: a synced write must not be in a file that a crash unlinks.
func (f folder) Create(fd storage.FileDesc) (storage.Writer, error) {
	w, err := f.Storage.Create(fd)
	if err == nil && fd.Type == storage.TypeJournal {
		if err := syncDir(f.dir); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	return w, err
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Sync(); !errors.Is(err, syscall.EINVAL) { // Some file systems cannot.
		return err
	}
	return nil
}

func explain(dir string, err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("store %q: the folder is read-only, or another user's: %w", dir, err)
	}
	return fmt.Errorf("store %q: %w", dir, err)
}
