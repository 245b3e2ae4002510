// Package muster decides how long a round of shared work waits for its callers.
//
// Those that the last round woke are mostly about to come back, and a round, such
// as a sync, costs far more than letting them. So it yields for as long as they
// keep coming. No timer is short enough for that. If they prove to have other
// things to do, it waits ever more seldom, and a lone caller never waits.
package muster

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A gap between two arrivals may last a share of a round's time, up to about
	// what it takes to wake a sleeping thread.
	gapsPerRound = 4
	maxGap       = 50 * time.Microsecond
	// maxIdleYields ends a gap where the clock is a test's, and stands still.
	maxIdleYields = 256
	// maxSkippedWaits is how seldom, at the least, waiting is tried again.
	maxSkippedWaits = 32
)

// Muster is ready to use. Apart from Queued, it is for one goroutine at a time.
type Muster struct {
	// Queued is how many wait for the next round. Their queue's owner keeps it.
	Queued atomic.Int32

	expected, woken int
	skip, backoff   int // rounds
}

// Expect notes the end of a round, before its callers are woken.
func (m *Muster) Expect(woken int) { m.expected, m.woken = int(m.Queued.Load())+woken, woken }

// Wait returns once the queue is as long as it is about to get.
func (m *Muster) Wait(roundTime time.Duration) {
	seen := int(m.Queued.Load())
	if seen >= m.expected {
		return
	}
	if m.skip > 0 {
		m.skip--
		return
	}
	gap, arrived := min(roundTime/gapsPerRound, maxGap), time.Now()
	for idle := 0; seen < m.expected && idle < maxIdleYields; idle++ {
		runtime.Gosched()
		if count := int(m.Queued.Load()); count > seen {
			seen, arrived, idle = count, time.Now(), 0
		} else if time.Since(arrived) >= gap {
			break
		}
	}
	if missing := m.expected - seen; 2*missing > m.woken {
		m.skip, m.backoff = m.backoff, min(2*m.backoff+1, maxSkippedWaits)
	} else {
		m.backoff = 0
	}
}
