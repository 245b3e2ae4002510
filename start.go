package furrow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/furrow/furrow/message"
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
// there is none. Messages in format 0 have no timestamp and never match, so on a
// topic that writes that format, finding none is [errors.ErrUnsupported].
func AtTime(t time.Time) Start { return Start{kind: startTime, time: t} }

// resolve returns the offset that s stands for in c's partition, and its end.
func (s Start) resolve(ctx context.Context, c *Consumer) (offset, end int64, err error) {
	// The end is taken first, so that a message stored during a search by time
	// is not passed over.
	start, end, err := c.reader.Bounds(ctx)
	if err != nil {
		return 0, 0, err
	}
	switch s.kind {
	case startLatest:
		return end, end, nil
	case startOffset:
		if s.offset < start || s.offset > end {
			return 0, 0, &RangeError{Topic: c.topic, Partition: c.partition, Offset: s.offset, Start: start, End: end}
		}
		return s.offset, end, nil
	case startTime:
		offset, found, err := c.reader.OffsetAt(ctx, s.time)
		if found || err != nil {
			return offset, end, err
		}
		// A remote reader may lack the right to see the settings, and still seeks.
		if config, err := c.broker.backend.TopicConfig(ctx, c.topic); err == nil && config.Format == message.FormatV0 {
			return 0, 0, fmt.Errorf("topic %q: %w: format v0 has no timestamps to search: start at an offset", c.topic, errors.ErrUnsupported)
		}
		return end, end, nil
	default:
		return start, end, nil
	}
}
