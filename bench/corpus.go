package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	maxPerCall = 1000
)

// A corpus is an endless, repeating series of values, made ahead so that a run spends nothing on making them.
type corpus struct {
	values    [][]byte // one period, then its first maxPerCall values again
	period    int64
	meanBytes int64
}

func newCorpus(values [][]byte) *corpus {
	c := &corpus{values: values, period: int64(len(values))}
	for _, value := range values {
		c.meanBytes += int64(len(value))
	}
	c.meanBytes /= c.period
	for i := range maxPerCall {
		c.values = append(c.values, c.values[i])
	}
	return c
}

func (c *corpus) value(index int64) []byte { return c.values[index%c.period] }

func (c *corpus) window(first int64, count int) [][]byte {
	return c.values[first%c.period:][:count]
}

// randomValues gives values that don't compress. The period is odd, so that a lost batch cannot go unseen.
func randomValues(sizeBytes int) *corpus {
	source := rand.NewChaCha8([32]byte{})
	count := max(256*kib/sizeBytes, 10) | 1
	pool := make([]byte, count*sizeBytes)
	_, _ = source.Read(pool) // never fails
	values := make([][]byte, count)
	for i := range values {
		values[i] = pool[i*sizeBytes:][:sizeBytes:sizeBytes]
	}
	return newCorpus(values)
}

// goAPILines gives real text: the lines of the Go distribution's api/go1*.txt.
func goAPILines() (*corpus, error) {
	root, err := exec.CommandContext(context.Background(), "go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env GOROOT: %w", err)
	}
	pattern := filepath.Join(strings.TrimSpace(string(root)), "api", "go1*.txt")
	names, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	var lines [][]byte
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(text) {
			if line = bytes.TrimSpace(line); len(line) > 0 {
				lines = append(lines, line)
			}
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("no text in %s", pattern)
	}
	return newCorpus(lines), nil
}
