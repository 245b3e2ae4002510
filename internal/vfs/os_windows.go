package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func isFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}

// syncDir flushes the directory. That takes a handle with write access, which
// Windows gives for a directory only with backup semantics.
func syncDir(dir string) error {
	file, err := os.OpenFile(dir, os.O_RDWR|windows.O_FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
