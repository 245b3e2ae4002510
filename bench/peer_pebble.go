package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// pebbleSettings are the choices that matter to Pebble as a log. All have a 64 MiB memtable and no compression.
type pebbleSettings struct {
	blockBytes      int   // 0: Pebble's 4 KiB
	cacheBytes      int64 // 0: a quarter of what the reading rows store by default
	freshWAL        bool  // skip recycleWAL
	noWAL           bool
	byIterator      bool // read at random with one iterator that is kept, not with Get
	minSyncInterval time.Duration
}

var (
	pebbleTuned       = pebbleSettings{}.contender("pebble")
	pebbleLargeBlocks = pebbleSettings{blockBytes: 128 * kib}.contender("pebble/128KiB-blocks")
	pebbleSmallBlocks = pebbleSettings{blockBytes: kib}.contender("pebble/1KiB-blocks")
	pebbleFreshWAL    = pebbleSettings{freshWAL: true}.contender("pebble/fresh-wal")
	pebbleSpacedSyncs = pebbleSettings{minSyncInterval: 50 * time.Microsecond}.contender("pebble/spaced-syncs")
	pebbleByIterator  = pebbleSettings{byIterator: true}.contender("pebble/kept-iterator")
	pebbleNoWAL       = pebbleSettings{noWAL: true}.contender("pebble/no-wal")
	pebbleInCache     = aside(pebbleSettings{cacheBytes: 2 * gib}.contender("pebble/all-in-cache"))
)

func (p pebbleSettings) contender(name string) contender {
	return contender{name: name, open: func(dir string, w workload) (store, error) {
		options := &pebble.Options{
			FormatMajorVersion: pebble.FormatNewest,
			MemTableSize:       64 * mib,
			CacheSize:          max(p.cacheBytes, 32*mib),
			DisableWAL:         p.noWAL,
			WALMinSyncInterval: func() time.Duration { return p.minSyncInterval },
			Logger:             pebbleErrorsOnly{pebble.DefaultLogger},
			// Keys that only rise never need merging, so never hold a writer back for it.
			L0StopWritesThreshold:       1000,
			MemTableStopWritesThreshold: 4,
		}
		for i := range options.Levels {
			options.Levels[i].BlockSize = p.blockBytes
		}
		options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
		db, err := pebble.Open(dir, options)
		if err != nil {
			return nil, err
		}
		return &pebbleStore{pebbleSettings: p, workload: w, db: db, ends: make([]atomic.Int64, w.partitions)}, nil
	}}
}

type pebbleErrorsOnly struct{ pebble.Logger }

func (pebbleErrorsOnly) Infof(string, ...any) {}

type pebbleStore struct {
	pebbleSettings
	workload
	db       *pebble.DB
	ends     []atomic.Int64 // by partition; a store is only appended to when new
	prepared bool
	iterator *pebble.Iterator
	value    []byte
	key      pebbleKey
}

// pebbleKey is a partition and an offset, big-endian.
type pebbleKey [10]byte

func (k *pebbleKey) set(partition int, offset int64) []byte {
	binary.BigEndian.PutUint16(k[:], uint16(partition))
	binary.BigEndian.PutUint64(k[2:], uint64(offset))
	return k[:]
}

// recycleWAL brings a new database to the state of one that has run for a while: its memtable has grown to full size,
// and it writes its log over old log files, where a sync costs half as much. Nothing stays in the database.
func (s *pebbleStore) recycleWAL() error {
	filler := make([]byte, 64*kib)
	for range 3 {
		for range min(s.budgetBytes, 64*mib) / int64(len(filler)) {
			if err := s.db.LogData(filler, pebble.NoSync); err != nil {
				return err
			}
		}
		if err := s.db.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (s *pebbleStore) newAppender() (appender, error) {
	options := pebble.NoSync
	if s.durability == durable {
		options = pebble.Sync
		if !s.prepared && !s.freshWAL {
			s.prepared = true
			if err := s.recycleWAL(); err != nil {
				return nil, err
			}
		}
	}
	var key pebbleKey
	batch := s.db.NewBatch()
	return func(partition int, values [][]byte) error {
		batch.Reset()
		first := s.ends[partition].Add(int64(len(values))) - int64(len(values))
		for i, value := range values {
			if err := batch.Set(key.set(partition, first+int64(i)), value, nil); err != nil {
				return err
			}
		}
		return batch.Commit(options)
	}, nil
}

// flush leaves the last few blocks of the log in the process, in Pebble's favour: only a sync would push them out.
func (s *pebbleStore) flush() error {
	if s.noWAL {
		return s.db.Flush()
	}
	return nil
}

// settle leaves one sorted level, the best shape for reading.
func (s *pebbleStore) settle() error {
	return errors.Join(s.db.Flush(), s.db.Compact(context.Background(), []byte{0}, []byte{0xff}, true))
}

func (s *pebbleStore) scan(visit func(int, []byte)) error {
	iterator, err := s.db.NewIter(nil)
	if err != nil {
		return err
	}
	for valid := iterator.First(); valid; valid = iterator.Next() {
		value, err := iterator.ValueAndErr()
		if err != nil {
			return errors.Join(err, iterator.Close())
		}
		if s.ownBytes {
			value = bytes.Clone(value)
		}
		visit(int(binary.BigEndian.Uint16(iterator.Key())), value)
	}
	return iterator.Close()
}

func (s *pebbleStore) readAt(offset int64) (value []byte, err error) {
	if !s.byIterator {
		value, held, err := s.db.Get(s.key.set(0, offset))
		if err != nil {
			return nil, err
		}
		s.value = append(s.value[:0], value...)
		return s.value, held.Close()
	}
	if s.iterator == nil {
		if s.iterator, err = s.db.NewIter(nil); err != nil {
			return nil, err
		}
	}
	if !s.iterator.SeekGE(s.key.set(0, offset)) {
		return nil, errors.Join(pebble.ErrNotFound, s.iterator.Error())
	}
	return s.iterator.ValueAndErr()
}

func (s *pebbleStore) close() (err error) {
	if s.iterator != nil {
		err = s.iterator.Close()
	}
	return errors.Join(err, s.db.Close())
}
