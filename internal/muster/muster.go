package replica

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A gap between two arrivals may last a share of a sync's time, up to about
	// what it takes to wake a sleeping thread.
	gapsPerSync = 4
	maxGap      = 50 * time.Microsecond
	// maxIdleYields ends a gap where the clock is a test's, and stands still.
	maxIdleYields = 256
	// maxSkippedWaits is how seldom, at the least, waiting is tried again.
	maxSkippedWaits = 32
)

// gatherer decides how long a round waits for writers before it starts.
//
// Those that the last round woke are mostly about to come back, and a sync
// costs far more than letting them. So a round yields for as long as they keep
// coming. No timer is short enough for that. If they prove to have other things
// to do, it waits ever more seldom, and a lone writer never waits.
type gatherer struct {
	expected, woken int
	skip, backoff   int // rounds
}

// expect notes the end of a round, before its writers are woken.
func (g *gatherer) expect(queued, woken int) { g.expected, g.woken = queued+woken, woken }

func (g *gatherer) wait(queued *atomic.Int32, syncTime time.Duration) {
	seen := int(queued.Load())
	if seen >= g.expected {
		return
	}
	if g.skip > 0 {
		g.skip--
		return
	}
	gap, arrived := min(syncTime/gapsPerSync, maxGap), time.Now()
	for idle := 0; seen < g.expected && idle < maxIdleYields; idle++ {
		runtime.Gosched()
		if count := int(queued.Load()); count > seen {
			seen, arrived, idle = count, time.Now(), 0
		} else if time.Since(arrived) > gap {
			break
		}
	}
	if missing := g.expected - seen; 2*missing > g.woken {
		g.skip, g.backoff = g.backoff, min(2*g.backoff+1, maxSkippedWaits)
	} else {
		g.backoff = 0
	}
}
