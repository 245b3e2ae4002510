package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/furrow/furrow/fault"
	"github.com/furrow/furrow/internal/replica"
	"github.com/furrow/furrow/internal/segfile"
	"github.com/furrow/furrow/internal/vfs"
)

const (
	// partitionOverheadBytes is set aside for each partition's manifest and mark to grow.
	partitionOverheadBytes = 256
	// recountInterval bounds how often a full quota makes the store list its files,
	// unless the store itself has deleted some.
	recountInterval = time.Second
)

// quota bounds the directory. Appends add to a running total, and the files are
// counted only when that says there is no room.
type quota struct {
	usedBytes atomic.Int64 // never less than the files will take
	// pendingBytes is charged, but may not be in a log yet.
	pendingBytes atomic.Int64
	freed        atomic.Bool // something was deleted since the last count

	countMu sync.Mutex
	counted time.Time
}

// chargeBytes is what an append adds to the disk, with its share of the indexes
// and of the manifest.
func chargeBytes(sizeBytes int64) int64 { return sizeBytes + sizeBytes/32 }

func (s *Store) chargeQuota(p *replica.Partition, sizeBytes int64) error {
	q, limit := &s.space.quota, s.options.QuotaBytes
	// For a while the journal holds a second copy, and may overrun its size by that.
	try := func() bool {
		q.pendingBytes.Add(chargeBytes(sizeBytes))
		if q.usedBytes.Add(chargeBytes(sizeBytes))+sizeBytes <= limit {
			return true
		}
		q.usedBytes.Add(-chargeBytes(sizeBytes))
		q.pendingBytes.Add(-chargeBytes(sizeBytes))
		return false
	}
	if try() {
		return nil
	}
	q.countMu.Lock()
	defer q.countMu.Unlock()
	for !try() {
		if q.freed.Swap(false) || time.Since(q.counted).Abs() >= recountInterval || q.counted.IsZero() {
			if err := s.countFiles(); err != nil {
				return err
			}
			continue
		}
		t := s.catalogue.Load().byKey[p.Key()]
		dropped, err := s.dropOldest(t, q.usedBytes.Load()+chargeBytes(sizeBytes)+sizeBytes-limit)
		if err != nil {
			return err
		}
		if !dropped {
			return fmt.Errorf("%w: %d more bytes do not fit in the quota of %d, of which %d are used",
				fault.ErrFull, sizeBytes, limit, q.usedBytes.Load())
		}
	}
	return nil
}

// settleQuota says that a charged append is in its log, or never will be.
func (s *Store) settleQuota(sizeBytes int64) { s.space.pendingBytes.Add(-chargeBytes(sizeBytes)) }

// countFiles errs on the high side: bytes that move on during the count, from
// pending to memory to a file, are met again rather than missed.
func (s *Store) countFiles() error {
	q := &s.space.quota
	before := q.usedBytes.Load()
	total := q.pendingBytes.Load()
	c := s.catalogue.Load()
	for p := range c.partitions {
		if !p.Config().Privileged {
			_, held := p.Log().SizeBytes()
			segments := p.Log().Segments()
			active := segments[len(segments)-1].Meta()
			total += chargeBytes(held) + partitionOverheadBytes +
				(active.SizeBytes-active.IndexedBytes)/segfile.IndexIntervalBytes*segfile.IndexEntryBytes
		}
	}
	filesBytes, err := s.usage(s.dir)
	if err != nil {
		return fmt.Errorf("count the files against the quota: %w", err)
	}
	q.usedBytes.Add(total + filesBytes - before)
	q.counted = time.Now()
	return nil
}

// usage counts the journal as fully grown, and leaves out internal topics.
func (s *Store) usage(dir string) (total int64, err error) {
	if dir == journalPath(s.dir) {
		total, err = vfs.Usage(s.fs, dir)
		return max(total, s.options.JournalBytes+s.space.wantedBytes()) + s.space.checkpointBytes.Load()*2, err
	}
	entries, err := s.fs.List(dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return 0, nil
	}
	for _, entry := range entries {
		total += entry.Size
		if entry.Dir && err == nil && (dir != filepath.Join(s.dir, topicsName) || !internal(entry.Name)) {
			var inside int64
			inside, err = s.usage(filepath.Join(dir, entry.Name))
			total += inside
		}
	}
	return total, err
}

// dropOldest deletes the topic's oldest segments until needBytes are free, if it
// has chosen that. It deletes nothing if that would not be enough.
func (s *Store) dropOldest(t *Topic, needBytes int64) (dropped bool, err error) {
	if t == nil || !t.Config().DropOldest {
		return false, nil
	}
	var topicBytes int64
	for _, p := range t.Partitions() {
		topicBytes += p.SizeBytes()
	}
	if chargeBytes(topicBytes) < needBytes {
		return false, nil
	}
	// Making a little more room than is needed spares the next append a count.
	for needBytes += s.options.QuotaBytes / 64; needBytes > 0; {
		var oldest *replica.Partition
		var end, millis int64
		for _, p := range t.Partitions() {
			if e, m, found := p.Oldest(); found && p.Role().Leads && (oldest == nil || m < millis) {
				oldest, end, millis = p, e, m
			}
		}
		if oldest == nil {
			break
		}
		sizeBytes := oldest.SizeBytes()
		if err := oldest.DeleteBefore(end); err != nil {
			return dropped, err
		}
		s.logger.Debug("dropped the oldest messages to stay within the quota", "topic", t.name, "partition", oldest.Index(), "before", end)
		needBytes, dropped = needBytes-max(sizeBytes-oldest.SizeBytes(), 1), true
	}
	return dropped, nil
}
