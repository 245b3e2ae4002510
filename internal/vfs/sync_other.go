//go:build !linux

package vfs

import "os"

// syncData is F_FULLFSYNC on macOS, FlushFileBuffers on Windows and fsync elsewhere.
func syncData(file *os.File) error { return file.Sync() }

// startSync does nothing: only Linux has such a call.
func startSync(*os.File, int64, int64) {}
