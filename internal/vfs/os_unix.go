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

func openFile(name string, flags int) (*os.File, error) {
	return os.OpenFile(name, flags, filePermissions)
}

func rename(oldName, newName string) error { return os.Rename(oldName, newName) }

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
