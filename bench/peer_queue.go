package main

import "runtime"

// withGroupCommit puts a queue in front of a one-partition log that has no group commit of its own, as a user
// with many writers would have to: whatever gathers during one sync goes into the next.
func withGroupCommit(c contender) contender {
	return aside(contender{name: c.name + "+group-commit", open: func(dir string, w workload) (store, error) {
		inner, err := c.open(dir, w)
		if err != nil {
			return nil, err
		}
		appendTo, err := inner.newAppender()
		s := &queuedStore{store: inner, queue: make(chan queuedAppend, w.writers)}
		go s.commit(appendTo)
		return s, err
	}})
}

type queuedStore struct {
	store
	queue chan queuedAppend
}

type queuedAppend struct {
	values [][]byte
	done   chan error
}

func (s *queuedStore) newAppender() (appender, error) {
	done := make(chan error, 1)
	return func(_ int, values [][]byte) error {
		s.queue <- queuedAppend{values, done}
		return <-done
	}, nil
}

func (s *queuedStore) commit(appendTo appender) {
	var waiting []queuedAppend
	var values [][]byte
	for first := range s.queue {
		runtime.Gosched() // lets the writers that were just woken join this batch
		waiting, values = append(waiting[:0], first), values[:0]
		for len(s.queue) > 0 {
			waiting = append(waiting, <-s.queue)
		}
		for _, each := range waiting {
			values = append(values, each.values...)
		}
		err := appendTo(0, values)
		for _, each := range waiting {
			each.done <- err
		}
	}
}

func (s *queuedStore) close() error {
	close(s.queue)
	return s.store.close()
}
