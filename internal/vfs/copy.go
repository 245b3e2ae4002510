package vfs

import (
	"errors"
	"io"
)

const copyBufferBytes = 256 << 10

// CopyFile is WriteFile for a stream. After a failure it removes the file.
func CopyFile(fs FS, name string, from io.Reader) error {
	file, err := fs.Open(name, Replace)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.NewOffsetWriter(file, 0), from, make([]byte, copyBufferBytes))
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = fs.Remove(name) // the copy's error is the one to report
	}
	return err
}
