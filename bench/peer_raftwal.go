package main

import (
	"errors"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/fs"
	"github.com/hashicorp/raft-wal/metadb"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
)

// raft-wal syncs every append, whatever the workload's durability.
var (
	raftWAL = raftWALOn("raft-wal", fs.New())
	// raftWALZeroed spares the file system its bookkeeping in each sync. The zeros are written off the clock.
	raftWALZeroed = aside(raftWALOn("raft-wal+zeroed-files", zeroingFS{fs.New()}))
)

func raftWALOn(name string, files types.VFS) contender {
	return contender{name: name, open: func(dir string, _ workload) (store, error) {
		meta := &metadb.BoltMetaDB{} // the default, which the log's Close would leave open and locked
		log, err := wal.Open(dir,
			wal.WithLogger(hclog.NewNullLogger()), wal.WithMetaStore(meta), wal.WithSegmentFiler(segment.NewFiler(dir, files)))
		if err != nil {
			return nil, err
		}
		last, err := log.LastIndex()
		return &raftWALStore{log: log, meta: meta, last: last}, err
	}}
}

type zeroingFS struct{ types.VFS }

func (z zeroingFS) Create(dir, name string, sizeBytes uint64) (types.WritableFile, error) {
	file, err := z.VFS.Create(dir, name, sizeBytes)
	if err != nil {
		return nil, err
	}
	return file, errors.Join(writeZeros(file, int64(sizeBytes)), file.Sync())
}

type raftWALStore struct {
	log   *wal.WAL
	meta  *metadb.BoltMetaDB
	mutex sync.Mutex // the caller numbers the entries, so writers take turns
	last  uint64
	batch []*raft.Log
	read  raft.Log
}

func (s *raftWALStore) newAppender() (appender, error) {
	return func(_ int, values [][]byte) error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		for len(s.batch) < len(values) {
			s.batch = append(s.batch, new(raft.Log))
		}
		for i, value := range values {
			s.last++
			s.batch[i].Index, s.batch[i].Data = s.last, value
		}
		return s.log.StoreLogs(s.batch[:len(values)])
	}, nil
}

func (s *raftWALStore) scan(visit func(int, []byte)) error {
	for offset := range int64(s.last) {
		value, err := s.readAt(offset)
		if err != nil {
			return err
		}
		visit(0, value)
	}
	return nil
}

func (s *raftWALStore) readAt(offset int64) ([]byte, error) {
	err := s.log.GetLog(uint64(offset)+1, &s.read)
	return s.read.Data, err
}

func (s *raftWALStore) flush() error { return nil }
func (s *raftWALStore) close() error { return errors.Join(s.log.Close(), s.meta.Close()) }
