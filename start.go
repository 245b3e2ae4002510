package furrow

import (
	"context"
	"time"

	"github.com/furrow/furrow/internal/backend"
)

// Start says where in a partition to start reading. The zero value is [Earliest].
type Start struct {
	kind   startKind
	offset int64
	time   time.Time
}

type startKind int

const (
	startEarliest startKind = iota
	startLatest
	startOffset
	startTime
)

// Earliest is the oldest message that is still stored.
func Earliest() Start { return Start{} }

// Latest is the end: only messages stored from now on are read.
func Latest() Start { return Start{kind: startLatest} }

// AtOffset is an offset from the partition's start up to its end. Any other
// gives a [*RangeError]. If compaction removed it, reading starts at the next.
func AtOffset(offset int64) Start { return Start{kind: startOffset, offset: offset} }

// AtTime is the first message whose timestamp is at or after t, or the end if
// there is none.
func AtTime(t time.Time) Start { return Start{kind: startTime, time: t} }

// resolve returns the offset that s stands for, and the partition's end. An
// offset out of range gives a *RangeError that lacks the topic and partition.
func (s Start) resolve(ctx context.Context, reader backend.Reader) (offset, end int64, err error) {
	// The end is taken first, so that a message stored during a search by time
	// is not passed over.
	start, end, err := reader.Bounds(ctx)
	if err != nil {
		return 0, 0, err
	}
	switch s.kind {
	case startLatest:
		return end, end, nil
	case startOffset:
		if s.offset < start || s.offset > end {
			return 0, 0, &RangeError{Offset: s.offset, Start: start, End: end}
		}
		return s.offset, end, nil
	case startTime:
		offset, found, err := reader.OffsetAt(ctx, s.time)
		if !found {
			offset = end
		}
		return offset, end, err
	default:
		return start, end, nil
	}
}
