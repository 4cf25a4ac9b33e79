package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// maxStateSize is above the size of any cursor.
const maxStateSize = 4 << 20

// stateFile is where sub keeps its cursor.
type stateFile struct {
	path   string
	cursor gossip.Cursor // what the file holds; empty if there is none
}

func readState(path string) (*stateFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // or a save would replace the link
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &stateFile{path: path}, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxStateSize:
		return nil, fmt.Errorf("%s is too large to be a cursor, and is left as it is", path)
	}
	cursor, err := os.ReadFile(path)
	return &stateFile{path, cursor}, err
}

// save replaces the file, so that a crash leaves the old cursor or the new. The folder
// needs no sync: the old cursor loses nothing.
func (f *stateFile) save(cursor gossip.Cursor) error {
	if bytes.Equal(cursor, f.cursor) {
		return nil
	}
	draft := filepath.Join(filepath.Dir(f.path), "."+filepath.Base(f.path)+".new")
	_ = os.Remove(draft) // A kill may have left it. If it stays, the next step says so.
	err := createPrivate(draft, cursor)
	if err == nil {
		err = os.Rename(draft, f.path)
	}
	if err != nil {
		return fmt.Errorf("--state: cannot save %s: %w", f.path, err)
	}
	f.cursor = cursor
	return nil
}

// regularFile returns the file behind a stream, or nil for a pipe, a terminal and the like.
func regularFile(stream any) *os.File {
	if f, ok := stream.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return f
		}
	}
	return nil
}

// endsMidLine reports whether a kill has cut the last line of the file that we append to.
// It is false where the system does not let us read our own output.
func endsMidLine(out *os.File) bool {
	info, err := out.Stat()
	if err != nil || info.Size() == 0 {
		return false
	}
	f, err := os.Open(out.Name())
	if err != nil {
		return false
	}
	defer f.Close()
	last, err := io.ReadAll(io.NewSectionReader(f, info.Size()-1, 1))
	return err == nil && len(last) == 1 && last[0] != '\n'
}
