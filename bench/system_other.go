//go:build !linux

package main

import (
	"errors"
	"fmt"
	"os"
	"time"
)

var errNeedsLinux = fmt.Errorf("this benchmark needs Linux: %w", errors.ErrUnsupported)

func syncData(file *os.File) error                  { return file.Sync() }
func describeMachine(string) string                 { return "an unnamed processor" }
func openDescriptors() (int, error)                 { return 0, errNeedsLinux }
func limitDescriptors(uint64) (func() error, error) { return nil, errNeedsLinux }
func processorTime() (time.Duration, error)         { return 0, errNeedsLinux }
