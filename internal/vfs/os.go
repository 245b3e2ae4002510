package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/gofrs/flock"

	"github.com/furrow/furrow/fault"
)

// OS is the operating system's file system.
const OS osFS = 0

// The process's umask narrows these.
const (
	filePermissions = 0o644
	dirPermissions  = 0o755
)

type osFS uint8

func (osFS) Open(name string, mode Mode) (File, error) {
	flags := [...]int{
		Read:    os.O_RDONLY,
		Write:   os.O_RDWR,
		Create:  os.O_RDWR | os.O_CREATE,
		Replace: os.O_RDWR | os.O_CREATE | os.O_TRUNC,
	}
	file, err := openFile(name, flags[mode])
	if err != nil {
		return nil, markFull(err)
	}
	return osFile{file}, nil
}

func (osFS) Mkdir(name string) error { return markFull(os.Mkdir(name, dirPermissions)) }

func (osFS) Remove(name string) error { return markFull(os.Remove(name)) }

func (osFS) Rename(oldName, newName string) error { return markFull(rename(oldName, newName)) }

func (osFS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(found))
	for _, item := range found {
		// Stat follows links, so a folder moved to another disk still counts as one.
		info, err := os.Stat(dir + string(os.PathSeparator) + item.Name())
		switch {
		case errors.Is(err, fs.ErrNotExist) && item.Type()&fs.ModeSymlink != 0:
			entries = append(entries, Entry{Name: item.Name()})
		case errors.Is(err, fs.ErrNotExist): // removed since the listing
		case err != nil:
			return nil, err
		case info.IsDir():
			entries = append(entries, Entry{Name: item.Name(), Dir: true})
		default:
			entries = append(entries, Entry{Name: item.Name(), Size: info.Size()})
		}
	}
	return entries, nil
}

func (osFS) SyncDir(dir string) error { return markFull(syncDir(dir)) }

func (osFS) Lock(name string, mode LockMode) (io.Closer, error) {
	flags := os.O_RDWR | os.O_CREATE
	if mode == TryShared {
		flags = os.O_RDONLY
	}
	lock := flock.New(name, flock.SetFlag(flags), flock.SetPermissions(filePermissions))
	var err error
	held := true
	switch mode {
	case TryExclusive:
		held, err = lock.TryLock()
	case Exclusive:
		err = lock.Lock()
	case TryShared:
		held, err = lock.TryRLock()
	}
	if err != nil {
		return nil, markFull(err)
	}
	if !held {
		return nil, &fs.PathError{Op: "lock", Path: name, Err: fault.ErrLocked}
	}
	return lock, nil
}

type osFile struct{ file *os.File }

func (f osFile) ReadAt(data []byte, position int64) (int, error) {
	return f.file.ReadAt(data, position)
}

func (f osFile) WriteAt(data []byte, position int64) (int, error) {
	n, err := f.file.WriteAt(data, position)
	return n, markFull(err)
}

func (f osFile) Close() error { return markFull(f.file.Close()) }

func (f osFile) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) StartSync(position, sizeBytes int64) { startSync(f.file, position, sizeBytes) }

func (f osFile) Truncate(size int64) error { return markFull(f.file.Truncate(size)) }

func (f osFile) Sync() error { return markFull(syncData(f.file)) }

// markFull makes each system's way of saying "no room" match fault.ErrFull.
func markFull(err error) error {
	if err != nil && isFull(err) {
		return fmt.Errorf("%w: %w", fault.ErrFull, err)
	}
	return err
}
