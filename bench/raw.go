package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// rawDevice is the yardstick: one file of length-prefixed values, with no checksum, index or lock. It takes one writer.
// Durable writes go to blocks that were written and synced before, which is the cheapest sync that a file system has.
var rawDevice = contender{name: "raw", role: roleRaw, open: openRaw}

// asOneWriter gives the raw device what a perfect group commit would: one message from every writer in each call.
func (w workload) asOneWriter() workload {
	w.perCall *= w.writers
	w.writers, w.partitions = 1, 1
	return w
}

const rawPrefixBytes = 4

type rawStore struct {
	workload
	file   *os.File
	end    int64
	buffer []byte
}

func openRaw(dir string, w workload) (store, error) {
	file, err := os.OpenFile(filepath.Join(dir, "values"), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	return &rawStore{workload: w, file: file}, nil
}

func (s *rawStore) newAppender() (appender, error) {
	if s.durability == durable {
		if err := errors.Join(writeZeros(s.file, s.budgetBytes*5/4), s.file.Sync()); err != nil {
			return nil, err
		}
	}
	return func(_ int, values [][]byte) error {
		for _, value := range values {
			s.buffer = append(binary.LittleEndian.AppendUint32(s.buffer, uint32(len(value))), value...)
		}
		if s.durability == buffered && len(s.buffer) < mib {
			return nil
		}
		if err := s.flush(); err != nil || s.durability != durable {
			return err
		}
		return syncData(s.file)
	}, nil
}

func (s *rawStore) flush() error {
	written, err := s.file.WriteAt(s.buffer, s.end)
	s.end += int64(written)
	s.buffer = s.buffer[:0]
	return err
}

func (s *rawStore) scan(visit func(int, []byte)) error {
	reader := bufio.NewReaderSize(io.NewSectionReader(s.file, 0, 1<<62), 256*kib)
	for need := rawPrefixBytes; ; {
		if _, err := reader.Peek(need); errors.Is(err, io.EOF) && reader.Buffered() == 0 {
			return nil
		} else if err != nil {
			return err
		}
		data, _ := reader.Peek(reader.Buffered())
		rest := data
		for need = rawPrefixBytes; len(rest) >= need; need = rawPrefixBytes {
			if need += int(binary.LittleEndian.Uint32(rest)); len(rest) < need {
				break
			} else if need == rawPrefixBytes {
				return nil // the zeros that were written ahead
			}
			visit(0, rest[rawPrefixBytes:need])
			rest = rest[need:]
		}
		_, _ = reader.Discard(len(data) - len(rest)) // they are buffered
	}
}

// readAt needs values of one size.
func (s *rawStore) readAt(offset int64) ([]byte, error) {
	if s.buffer == nil {
		s.buffer = make([]byte, s.data.meanBytes)
	}
	_, err := s.file.ReadAt(s.buffer, offset*(rawPrefixBytes+s.data.meanBytes)+rawPrefixBytes)
	return s.buffer, err
}

// settle keeps the file's write-back out of other contenders' runs.
func (s *rawStore) settle() error { return s.file.Sync() }

func (s *rawStore) close() error {
	if s.end > 0 {
		return errors.Join(s.file.Truncate(s.end), s.file.Close())
	}
	return s.file.Close()
}
