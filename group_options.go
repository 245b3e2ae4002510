package furrow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/furrow/furrow/group"
	"github.com/furrow/furrow/internal/backend"
)

// GroupOptions are the settings of one member of a consumer group. Only Group
// and Topics are required.
//
// Retry and the fields after it say how handlers run, so they are for
// [Broker.Consume] and [Broker.Transform]. [Broker.JoinGroup] refuses them.
type GroupOptions struct {
	// Group names the group; see [group.CheckName].
	Group string
	// Topics must exist. Members of one group may read different topics.
	Topics []string
	// MemberID must be unique in the group, and sets the member's place in the
	// order that assignors use. By default one is made up.
	MemberID string
	// Assignor must be the same for all members. The default is [group.Range].
	Assignor group.Assignor
	// From is where the group starts in a topic that it has never read. It is
	// stored at once, so it counts only the first time. The default is [Earliest].
	From Start
	// OutOfRange says what to do if a position is no longer in its partition.
	OutOfRange OutOfRange

	// SessionTimeout is how long the member may fail to respond before it loses
	// its partitions to the others. It joins again when it next can.
	//
	// A [Member] responds by polling, and the default is 5 minutes. Consume
	// responds by returning from its handler. By default that may take any time,
	// except that a partition which is to move must be free within 5 minutes.
	SessionTimeout time.Duration

	// OnAssigned is called before the first message of newly owned partitions.
	// The callbacks run on the goroutine that called Consume or Poll.
	OnAssigned func(context.Context, []group.Partition)
	// OnRevoked is called before partitions pass to their next owner. A [Member]
	// can still commit in it. Consume has already done so, and also calls it as
	// it ends.
	OnRevoked func(context.Context, []group.Partition)
	// OnLost is called for partitions that were taken with no chance to commit:
	// the member stopped responding, or their topic was deleted.
	OnLost func(context.Context, []group.Partition)
	// OnMove hears when the group's position jumps, because the log was cut or by
	// the OutOfRange policy. Consume may call it for several partitions at once.
	// An embedded broker also logs a warning.
	OnMove func(group.Move)

	// Retry says what follows a handler's error. By default Consume returns it.
	Retry RetryPolicy
	// Workers is the number of handlers that run at once, up to 10,000. Messages
	// with one key in one partition then stay in order, and those with a null key
	// have none. The default is one worker for each partition, in its order.
	Workers int
	// BufferBytes bounds how far Workers read past the oldest unhandled messages,
	// over all partitions. The default is 16 MiB, and the limit 1 GiB.
	BufferBytes int
	// CommitInterval is the least time between commits, and so about how much
	// work a crash repeats. The default is 100 ms.
	CommitInterval time.Duration
	// DrainTimeout is how long running handlers have to finish, when their
	// partition is to move or Consume is to end, before their contexts are
	// cancelled. The default is 3 s.
	DrainTimeout time.Duration
}

// OutOfRange is a group's policy for a position that its partition does not
// hold, as when retention has deleted messages that the group had not read.
type OutOfRange int

const (
	// OutOfRangeFail gives a [*RangeError] until the group is reset. It is the default.
	OutOfRangeFail OutOfRange = iota
	// OutOfRangeEarliest goes on with the oldest message that is left.
	OutOfRangeEarliest
	// OutOfRangeLatest skips to the end, past messages that are still stored.
	OutOfRangeLatest
)

const (
	defaultSessionTimeout   = 5 * time.Minute
	defaultCommitInterval   = 100 * time.Millisecond
	defaultDrainTimeout     = 3 * time.Second
	defaultGroupBufferBytes = 16 << 20
	maxGroupBufferBytes     = 1 << 30
	maxGroupTopics          = 10_000
	maxWorkers              = 10_000
	// commitTimeout bounds a commit that no caller's context governs.
	commitTimeout = 30 * time.Second
)

// joiner is what Consume and Member share: a group, and the way into it.
type joiner struct {
	broker  *Broker
	options GroupOptions // checked, with the defaults that do not differ between the two
	logger  *slog.Logger
}

func (b *Broker) newJoiner(ctx context.Context, o GroupOptions) (*joiner, error) {
	if err := b.checkGroup(ctx, o.Group); err != nil {
		return nil, err
	}
	o.Topics = slices.Compact(slices.Sorted(slices.Values(o.Topics)))
	if err := o.check(); err != nil {
		return nil, inGroup(o.Group, err)
	}
	for _, name := range o.Topics {
		if err := b.checkTopic(ctx, name); err != nil {
			return nil, inGroup(o.Group, err)
		}
	}
	if o.Assignor == nil {
		o.Assignor = group.Range()
	}
	o.BufferBytes = cmp.Or(o.BufferBytes, defaultGroupBufferBytes)
	o.CommitInterval = cmp.Or(o.CommitInterval, defaultCommitInterval)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, defaultDrainTimeout)
	logger := slog.New(slog.DiscardHandler)
	if s := b.backend.Store(); s != nil {
		logger = s.Logger().With("group", o.Group)
	}
	return &joiner{broker: b, options: o, logger: logger}, nil
}

func (o *GroupOptions) check() error {
	if o.MemberID != "" {
		if err := group.CheckName(o.MemberID); err != nil {
			return fmt.Errorf("member id: %w", err)
		}
	}
	switch {
	case len(o.Topics) == 0:
		return fmt.Errorf("%w: Topics is empty", ErrInvalid)
	case len(o.Topics) > maxGroupTopics:
		return fmt.Errorf("%w: there are %d Topics, and the limit is %d", ErrTooLarge, len(o.Topics), maxGroupTopics)
	case o.OutOfRange < OutOfRangeFail || o.OutOfRange > OutOfRangeLatest:
		return fmt.Errorf("%w: OutOfRange is %d: use one of its constants", ErrInvalid, o.OutOfRange)
	case o.Workers < 0 || o.Workers > maxWorkers:
		return fmt.Errorf("%w: Workers is %d, and must be from 0 to %d", ErrInvalid, o.Workers, maxWorkers)
	case o.BufferBytes < 0 || o.BufferBytes > maxGroupBufferBytes:
		return fmt.Errorf("%w: BufferBytes is %d, and must be from 0 to %d", ErrInvalid, o.BufferBytes, maxGroupBufferBytes)
	case min(o.SessionTimeout, o.CommitInterval, o.DrainTimeout) < 0:
		return fmt.Errorf("%w: SessionTimeout, CommitInterval and DrainTimeout cannot be negative", ErrInvalid)
	}
	return nil
}

func inGroup(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("group %q: %w", name, err)
}

func (j *joiner) join(ctx context.Context) (backend.Membership, error) {
	o := &j.options
	return j.broker.backend.JoinGroup(ctx, backend.Subscription{
		Group: o.Group, MemberID: o.MemberID, Topics: o.Topics, Assignor: o.Assignor, ReleaseTimeout: j.sessionTimeout(),
		Start: func(ctx context.Context, p group.Partition) (int64, error) { return j.broker.offsetOf(ctx, p, o.From) },
	})
}

func (j *joiner) sessionTimeout() time.Duration {
	return cmp.Or(j.options.SessionTimeout, defaultSessionTimeout)
}

// offsetOf returns the offset that a Start stands for in one partition.
func (b *Broker) offsetOf(ctx context.Context, p group.Partition, start Start) (int64, error) {
	c, err := b.NewConsumer(p.Topic, p.Partition, ConsumerOptions{From: start})
	if err != nil {
		return 0, err
	}
	defer c.Close()
	return c.Offset(), ctx.Err()
}

// read is lease.Next under the OutOfRange policy.
func (j *joiner) read(lease backend.Lease, records []Record) (int, error) {
	for {
		n, err := lease.Next(records)
		if err == nil {
			return n, nil
		}
		gone, ok := errors.AsType[*RangeError](err)
		if !ok || j.options.OutOfRange == OutOfRangeFail {
			return 0, inGroup(j.options.Group, err)
		}
		to := gone.Start
		if j.options.OutOfRange == OutOfRangeLatest {
			to = gone.End
		}
		lease.MoveTo(to)
		j.moved(lease, gone.Offset, group.CauseOutOfRange)
	}
}

// moved tells the application that lease has jumped to its present position.
func (j *joiner) moved(lease backend.Lease, from int64, cause group.Cause) {
	p := lease.Partition()
	move := group.Move{Topic: p.Topic, Partition: p.Partition, From: from, To: lease.Offset(), Cause: cause}
	j.logger.Warn("a group's position has moved", "topic", p.Topic, "partition", p.Partition, "from", from, "to", move.To, "cause", cause)
	if j.options.OnMove != nil {
		j.options.OnMove(move)
	}
}

// assigned tells the application of new leases.
func (j *joiner) assigned(ctx context.Context, leases []backend.Lease) {
	for _, l := range leases {
		if from := l.CutFrom(); from > 0 {
			j.moved(l, from, group.CauseLogCut)
		}
	}
	tell(ctx, j.options.OnAssigned, leases)
}

// tell calls back with the partitions of leases, sorted, if there are any.
func tell(ctx context.Context, callback func(context.Context, []group.Partition), leases []backend.Lease) {
	if callback == nil || len(leases) == 0 {
		return
	}
	partitions := make([]group.Partition, len(leases))
	for i, l := range leases {
		partitions[i] = l.Partition()
	}
	slices.SortFunc(partitions, group.Partition.Compare)
	callback(ctx, partitions)
}

// nudge wakes whoever waits on a channel with room for one. It never blocks.
func nudge(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
