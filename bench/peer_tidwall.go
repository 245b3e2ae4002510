package main

import (
	"fmt"
	"sync"

	"github.com/tidwall/wal"
)

// tidwall syncs at each new segment, even with NoSync, so large segments suit writing. It reads a segment by loading
// all of it, and loads the last one to open, so small segments suit reading and reopening.
func tidwall(segmentBytes int) contender {
	return tidwallCaching(fmt.Sprintf("tidwall/%s-segments", shortBytes(segmentBytes)), segmentBytes, 2)
}

// tidwallInHeap keeps the whole log in its cache, and so never reads a file.
var tidwallInHeap = aside(tidwallCaching("tidwall/all-in-heap", 20*mib, 1<<16))

func tidwallCaching(name string, segmentBytes, cachedSegments int) contender {
	return contender{name: name, open: func(dir string, w workload) (store, error) {
		log, err := wal.Open(dir, &wal.Options{
			NoSync:           w.durability != durable,
			NoCopy:           true, // its buffers are never reused, so the caller may keep the bytes anyway
			SegmentSize:      segmentBytes,
			SegmentCacheSize: cachedSegments,
		})
		if err != nil {
			return nil, err
		}
		last, err := log.LastIndex()
		return &tidwallStore{log: log, last: last, shared: w.writers > 1}, err
	}}
}

type tidwallStore struct {
	log    *wal.Log
	shared bool
	mutex  sync.Mutex // the caller numbers the entries, so writers take turns
	last   uint64
	batch  wal.Batch
}

func (s *tidwallStore) newAppender() (appender, error) {
	return func(_ int, values [][]byte) error {
		if s.shared {
			s.mutex.Lock()
			defer s.mutex.Unlock()
		}
		for _, value := range values {
			s.last++
			s.batch.Write(s.last, value)
		}
		return s.log.WriteBatch(&s.batch)
	}, nil
}

func (s *tidwallStore) scan(visit func(int, []byte)) error {
	for index := range s.last {
		value, err := s.log.Read(index + 1)
		if err != nil {
			return err
		}
		visit(0, value)
	}
	return nil
}

func (s *tidwallStore) readAt(offset int64) ([]byte, error) { return s.log.Read(uint64(offset) + 1) }
func (s *tidwallStore) flush() error                        { return nil }
func (s *tidwallStore) close() error                        { return s.log.Close() }
