package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/furrow/furrow/internal/replica"
)

// alarm runs a job at the earliest time that it has been set for. While it is
// not set, it costs nothing.
type alarm struct {
	wake chan struct{} // holds one
	mu   sync.Mutex
	due  time.Time // zero if not set
}

func (a *alarm) setIn(delay time.Duration) { a.setAt(time.Now().Add(delay)) }

func (a *alarm) setAt(due time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.due.IsZero() || due.Before(a.due) {
		a.due = due
		select {
		case a.wake <- struct{}{}:
		default:
		}
	}
}

func (a *alarm) run(ctx context.Context, job func()) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for ctx.Err() == nil {
		timer.Stop()
		a.mu.Lock()
		set, wait := !a.due.IsZero(), time.Until(a.due)
		if set && wait <= 0 {
			a.due = time.Time{}
		}
		a.mu.Unlock()
		if set && wait <= 0 {
			job()
			continue
		}
		if set {
			timer.Reset(wait)
		}
		select {
		case <-a.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

func (s *Store) startWorkers() {
	s.workers.Go(func() {
		s.checkpointer.run(s.ctx, func() {
			if s.Checkpoint() != nil {
				s.checkpointer.setIn(checkpointDelay)
			}
		})
	})
	s.workers.Go(func() { s.syncer.run(s.ctx, s.syncDue) })
	s.workers.Go(func() { s.maintainer.run(s.ctx, s.maintainInBackground) })
	s.workers.Go(func() { s.compactor.run(s.ctx, s.compactInBackground) })
	s.maintainer.setIn(maintenanceDelay)
}

// unsynced is a partition in the sync mode interval, and when it must be synced.
type unsynced struct {
	partition *replica.Partition
	due       time.Time
}

func (s *Store) syncDue() {
	var due []*replica.Partition
	now := time.Now()
	s.mu.Lock()
	s.unsynced = slices.DeleteFunc(s.unsynced, func(u unsynced) bool {
		if u.due.After(now) {
			s.syncer.setAt(u.due)
			return false
		}
		due = append(due, u.partition)
		return true
	})
	s.mu.Unlock()
	if err := each(len(due), func(i int) error { return due[i].SyncWritten() }); err != nil {
		// The partition shows the failure until a checkpoint has saved it.
		s.logger.Error("background work failed", "task", "sync", "error", err)
	}
}
