//go:build !windows

package vfs

import (
	"errors"
	"os"
	"syscall"
)

func isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// openFile saves the five calls in which os.OpenFile learns that a plain file
// cannot be polled. With more busy partitions than descriptors, each write opens one.
func openFile(name string, flags int) (*os.File, error) {
	for {
		descriptor, err := syscall.Open(name, flags|syscall.O_CLOEXEC, filePermissions)
		if err == nil {
			return os.NewFile(uintptr(descriptor), name), nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return nil, &os.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

func rename(oldName, newName string) error { return os.Rename(oldName, newName) }

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
