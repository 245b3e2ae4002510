package furrow

import (
	"container/heap"
	"errors"
	"hash/maphash"
	"math"
	"slices"
	"sync"
)

// taskOverheadBytes is charged for each buffered message on top of its own bytes.
const taskOverheadBytes = 256

// workerPool runs handlers for all of a session's lanes. A key is not tied to a
// worker, so a slow one holds up only its own later messages.
type workerPool struct {
	pulses  []pulse // one a worker
	seed    maphash.Seed
	running sync.WaitGroup

	// mu guards what follows, and every backlog and task.
	mu      sync.Mutex
	work    sync.Cond
	ready   taskHeap
	count   int64 // of tasks ever made
	stopped bool
}

// task is a message that has been read.
type task struct {
	record  Record
	backlog *backlog
	number  int64
	keyHash uint64
	// next is the following message with this key, which waits for this one.
	next *task
	done bool
}

// backlog is what a lane has read from its oldest unhandled message on.
type backlog struct {
	lane      *lane
	tasks     []*task
	sizeBytes int
	// readTo is the offset after tasks, and after any gap that follows them.
	readTo int64
	// lastOfKey has each key's latest task that is not done. Two keys with one
	// hash would only wait for each other.
	lastOfKey map[uint64]*task
	// active counts the tasks that are ready or running.
	active int
	// started is the highest offset that a handler has been given, and failed the
	// lowest that was left unhandled, with err.
	started, failed int64
	err             error
	// waiting says that the lane wants to hear of any room.
	waiting bool
}

// wanted reports whether a task is still worth starting. A lane that is ending
// finishes those below the furthest that has started, since only then can the
// commit cover all that was handled.
func (b *backlog) wanted(t *task) bool {
	offset := t.record.Offset
	return b.lane.ctx.Err() == nil && offset < b.failed && (offset < b.started || b.lane.open())
}

func startWorkers(count int) *workerPool {
	p := &workerPool{pulses: make([]pulse, count), seed: maphash.MakeSeed()}
	p.work.L = &p.mu
	for i := range count {
		p.running.Go(func() { p.serve(&p.pulses[i]) })
	}
	return p
}

// stop comes after every feed has returned.
func (p *workerPool) stop() {
	p.mu.Lock()
	p.stopped = true
	p.work.Broadcast()
	p.mu.Unlock()
	p.running.Wait()
}

// feed reads a lane's messages into the pool, and returns once the lane is to
// end and none of them is running.
func (p *workerPool) feed(l *lane) error {
	b := &backlog{lane: l, lastOfKey: map[uint64]*task{}, started: -1, failed: math.MaxInt64}
	var readErr error
	for readErr == nil && l.open() {
		room, failed := p.room(b)
		if failed {
			break
		}
		n := 0
		if room > 0 {
			records := l.session.borrowWindow()
			if n, readErr = l.session.read(l.lease, records[:room]); readErr == nil {
				p.add(b, records[:n], l.lease.Offset())
			}
			l.session.returnWindow(records)
		}
		if n == 0 && readErr == nil {
			l.wait()
		}
	}
	if err := p.awaitIdle(b); err != nil && (readErr == nil || !errors.Is(err, errInterrupted)) {
		return err
	}
	return readErr
}

// room returns how many more messages to read. Each lane has its own share of
// the buffer, so that a stuck one starves no other.
func (p *workerPool) room(b *backlog) (messages int, failed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := b.lane.session
	freeBytes := s.options.BufferBytes/int(max(s.laneCount.Load(), 1)) - b.sizeBytes
	if len(b.tasks) == 0 {
		return 1, b.err != nil // the size of the messages is not known yet
	}
	messages = min(max(freeBytes, 0)/(b.sizeBytes/len(b.tasks)), windowRecords)
	b.waiting = messages == 0
	return messages, b.err != nil
}

func (p *workerPool) add(b *backlog, records []Record, readTo int64) {
	tasks := make([]task, len(records))
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range records {
		t := &tasks[i]
		p.count++
		*t = task{record: records[i], backlog: b, number: p.count}
		b.tasks, b.sizeBytes = append(b.tasks, t), b.sizeBytes+t.record.Size()+taskOverheadBytes
		var before *task
		if t.record.Key != nil {
			t.keyHash = maphash.Bytes(p.seed, t.record.Key)
			before, b.lastOfKey[t.keyHash] = b.lastOfKey[t.keyHash], t
		}
		if before != nil {
			before.next = t
		} else {
			p.enqueue(t)
		}
	}
	b.readTo = readTo
	b.advance()
}

func (p *workerPool) enqueue(t *task) {
	t.backlog.active++
	heap.Push(&p.ready, t)
	p.work.Signal()
}

// advance drops the handled tasks at the front, and moves the commit point.
func (b *backlog) advance() {
	for len(b.tasks) > 0 && b.tasks[0].done {
		b.sizeBytes -= b.tasks[0].record.Size() + taskOverheadBytes
		b.tasks[0], b.tasks = nil, b.tasks[1:]
		if b.waiting {
			b.waiting = false
			nudge(b.lane.wake)
		}
	}
	if len(b.tasks) > 0 {
		b.lane.advance(b.tasks[0].record.Offset)
	} else {
		b.lane.advance(b.readTo)
	}
}

// awaitIdle returns b's failure, if any, once it has no task ready or running.
func (p *workerPool) awaitIdle(b *backlog) error {
	for cancelled, drained := b.lane.ctx.Done(), b.lane.drained; ; {
		p.mu.Lock()
		// The workers may all be busy elsewhere, so unwanted tasks are not left to them.
		before := len(p.ready)
		p.ready = slices.DeleteFunc(p.ready, func(t *task) bool { return t.backlog == b && !b.wanted(t) })
		b.active -= before - len(p.ready)
		heap.Init(&p.ready)
		idle, err := b.active == 0, b.err
		p.mu.Unlock()
		if idle {
			return err
		}
		select {
		case <-b.lane.wake:
		case <-drained:
			drained = nil
		case <-cancelled:
			cancelled = nil
		}
	}
}

func (p *workerPool) serve(beat *pulse) {
	var t *task
	defer func() {
		if t != nil { // the handler has ended this goroutine
			p.mu.Lock()
			p.complete(t, errHandlerExited)
			p.mu.Unlock()
			p.running.Go(func() { p.serve(beat) })
		}
	}()
	for t = p.take(nil, nil); t != nil; {
		l := t.backlog.lane
		err := l.attempt(&t.record, beat)
		if err != nil {
			err = l.retry(&t.record, beat, err)
		}
		t = p.take(t, err)
	}
}

// take records the outcome of a worker's last task, and waits for its next. It
// returns nil once the pool has stopped.
func (p *workerPool) take(last *task, err error) *task {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last != nil {
		p.complete(last, err)
	}
	for !p.stopped {
		if len(p.ready) == 0 {
			p.work.Wait()
			continue
		}
		t := heap.Pop(&p.ready).(*task)
		if b := t.backlog; b.wanted(t) {
			b.started = max(b.started, t.record.Offset)
			return t
		}
		p.complete(t, errInterrupted)
	}
	return nil
}

func (p *workerPool) complete(t *task, err error) {
	b := t.backlog
	b.active--
	if err != nil {
		// Its key's later messages never become ready.
		b.failed = min(b.failed, t.record.Offset)
		if b.err == nil || errors.Is(b.err, errInterrupted) {
			b.err = err
			nudge(b.lane.wake)
		}
	} else {
		t.done = true
		if t.next != nil {
			p.enqueue(t.next)
			t.next = nil
		} else if b.lastOfKey[t.keyHash] == t {
			delete(b.lastOfKey, t.keyHash)
		}
		b.advance()
	}
	if b.active == 0 {
		nudge(b.lane.wake)
	}
}

// taskHeap gives the oldest task first, which keeps the commit point close
// behind the work.
type taskHeap []*task

func (h *taskHeap) Len() int           { return len(*h) }
func (h *taskHeap) Less(i, j int) bool { return (*h)[i].number < (*h)[j].number }
func (h *taskHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *taskHeap) Push(t any)         { *h = append(*h, t.(*task)) }

func (h *taskHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
