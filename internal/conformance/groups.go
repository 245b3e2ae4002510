package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/group"
	"github.com/furrow/furrow/topic"
)

const billing = "billing"

func groupCases() map[string]func(*suite) {
	return map[string]func(*suite){
		"a group resumes where it stopped":                  groupResumes,
		"a hand-over repeats and loses nothing":             handOver,
		"a handler's error leaves its message uncommitted":  handlerFails,
		"a poison message goes to the dead-letter topic":    deadLetter,
		"a member polls, seeks, pauses and commits":         memberControls,
		"a group's start is stored when it first joins":     groupStart,
		"a group's position never resets silently":          groupOutOfRange,
		"a group follows added partitions and lost topics":  groupFollowsTopics,
		"groups are listed, described, reset and deleted":   groupAdmin,
		"bad members are refused":                           badMembers,
		"an atomic write is whole, or is clearly not there": atomicWrite,
	}
}

func billingOptions() furrow.GroupOptions {
	return furrow.GroupOptions{Group: billing, Topics: []string{orders}}
}

// consume returns the values of the next count records that the group handles.
func (s *suite) consume(options furrow.GroupOptions, count int) (handled []string) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var mu sync.Mutex
	s.NoError(s.b.Consume(ctx, options, func(_ context.Context, r furrow.Record) error {
		mu.Lock()
		defer mu.Unlock()
		if handled = append(handled, string(r.Value)); len(handled) == count {
			cancel()
		}
		return nil
	}))
	s.NoError(s.ctx.Err())
	return handled
}

func (s *suite) join(options furrow.GroupOptions) *furrow.Member {
	s.t.Helper()
	m, err := s.b.JoinGroup(s.ctx, options)
	s.NoError(err)
	return m
}

func (s *suite) poll(m *furrow.Member, count int) []furrow.Record {
	s.t.Helper()
	records := make([]furrow.Record, count)
	for have := 0; have < count; {
		n, err := m.Poll(s.ctx, records[have:])
		s.NoError(err)
		have += n
	}
	return records
}

func (s *suite) describeGroup() group.Description {
	s.t.Helper()
	d, err := s.b.DescribeGroup(s.ctx, billing)
	s.NoError(err)
	return d
}

// await waits for what a rebalance brings about.
func (s *suite) await(what string, reached func() bool) {
	s.t.Helper()
	for !reached() {
		s.NoError(s.ctx.Err(), "waiting until %s", what)
		time.Sleep(5 * time.Millisecond)
	}
}

func groupResumes(s *suite) {
	p := s.start(topic.Config{Partitions: 3}, furrow.ProducerOptions{})
	for from := 0; from < 200; from += 100 {
		s.NoError(p.SendBatch(s.ctx, numbered(from, from+100), nil))
		s.ElementsMatch(numbers(from, from+100), s.consume(billingOptions(), 100))
		s.Zero(s.describeGroup().Lag())
	}
	s.ElementsMatch(numbers(0, 200), s.consume(furrow.GroupOptions{Group: "audit", Topics: []string{orders}}, 200))
}

func handOver(s *suite) {
	p := s.start(topic.Config{Partitions: 5}, furrow.ProducerOptions{})
	sent := 0
	sendMore := func() {
		s.NoError(p.SendBatch(s.ctx, numbered(sent, sent+10), nil))
		sent += 10
	}
	for _, assignor := range []group.Assignor{group.Range{}, group.RoundRobin{}} {
		first := sent
		var mu sync.Mutex
		var handled []string
		run := func(id string) (stop func()) {
			options := billingOptions()
			options.MemberID, options.Assignor = id, assignor
			ctx, cancel := context.WithCancel(s.ctx)
			ended := make(chan error, 1)
			go func() {
				ended <- s.b.Consume(ctx, options, func(_ context.Context, r furrow.Record) error {
					mu.Lock()
					defer mu.Unlock()
					handled = append(handled, string(r.Value))
					return nil
				})
			}()
			return func() { cancel(); s.NoError(<-ended) }
		}
		owners := func(want string) {
			s.await("the owners are "+want, func() bool {
				sendMore()
				d, _ := s.b.DescribeGroup(s.ctx, billing) // it may not exist yet
				got := ""
				for _, progress := range d.Partitions {
					got += progress.Owner
				}
				return got == want
			})
		}
		stopB := run("b")
		owners("bbbbb")
		stopA := run("a")
		owners(map[string]string{"furrow-range": "aaabb", "roundrobin": "ababa"}[assignor.Name()])
		stopB()
		owners("aaaaa")
		s.await("all is committed", func() bool { return s.describeGroup().Lag() == 0 })
		stopA()
		s.Equal(counts(numbers(first, sent)), counts(handled))
	}
}

func counts(values []string) map[string]int {
	counted := map[string]int{}
	for _, value := range values {
		counted[value]++
	}
	return counted
}

func handlerFails(s *suite) {
	s.filled(5)
	declined := errors.New("card declined")
	s.ErrorIs(s.b.Consume(s.ctx, billingOptions(), func(_ context.Context, r furrow.Record) error {
		if r.Offset == 2 {
			return declined
		}
		return nil
	}), declined)
	s.Equal(numbers(2, 5), s.consume(billingOptions(), 3))
}

func deadLetter(s *suite) {
	s.filled(3)
	s.NoError(s.b.CreateTopic(s.ctx, "dead", topic.Config{Partitions: 1}))
	options := billingOptions()
	options.Retry = furrow.RetryPolicy{Attempts: 2, Backoff: time.Millisecond, DeadLetterTopic: "dead"}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.NoError(s.b.Consume(ctx, options, func(_ context.Context, r furrow.Record) error {
		if r.Offset == 1 {
			return errors.New("poison")
		}
		if r.Offset == 2 {
			cancel()
		}
		return nil
	}))
	s.Equal([]string{"1"}, values(s.stored("dead", 0)))
	s.Zero(s.describeGroup().Lag())
}

func memberControls(s *suite) {
	p := s.filled(10)
	only := group.Partition{Topic: orders}
	m := s.join(billingOptions())
	s.Equal(numbers(0, 4), values(s.poll(m, 4)))
	s.NoError(m.Commit(s.ctx))
	s.Equal(int64(4), s.describeGroup().Partitions[0].Committed)

	s.NoError(m.Seek(s.ctx, only, furrow.AtOffset(1)))
	s.Equal(numbers(1, 10), values(s.poll(m, 9)))
	s.ErrorIs(m.CommitOffsets(s.ctx, group.Offset{Topic: orders, Offset: 11}), furrow.ErrOutOfRange)

	m.Pause(only)
	s.send(p, text("10"))
	brief, cancel := context.WithTimeout(s.ctx, 30*time.Millisecond)
	defer cancel()
	_, err := m.Poll(brief, make([]furrow.Record, 1))
	s.ErrorIs(err, context.DeadlineExceeded)
	m.Resume(only)
	s.Equal([]string{"10"}, values(s.poll(m, 1)))

	s.NoError(m.CommitOffsets(s.ctx, group.Offset{Topic: orders, Offset: 7}))
	s.NoError(m.Close())
	s.Equal(numbers(7, 11), s.consume(billingOptions(), 4))
}

// assignedOnce runs the group until it has partitions.
func (s *suite) assignedOnce(options furrow.GroupOptions) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	options.OnAssigned = func(context.Context, []group.Partition) { cancel() }
	s.NoError(s.b.Consume(ctx, options, func(_ context.Context, r furrow.Record) error {
		return fmt.Errorf("offset %d was not expected", r.Offset)
	}))
}

func groupStart(s *suite) {
	p := s.filled(5)
	options := billingOptions()
	options.From = furrow.Latest()
	s.assignedOnce(options)
	s.send(p, text("sent while the group was away"))
	s.Equal([]string{"sent while the group was away"}, s.consume(options, 1))
}

func groupOutOfRange(s *suite) {
	p := s.filled(2)
	s.consume(billingOptions(), 2)
	s.NoError(p.SendBatch(s.ctx, numbered(2, 10), nil))
	s.NoError(s.b.DeleteBefore(s.ctx, orders, 0, 6))
	s.outOfRange(s.b.Consume(s.ctx, billingOptions(), func(context.Context, furrow.Record) error { return nil }), 2, 6, 10)
	options := billingOptions()
	options.OutOfRange = furrow.OutOfRangeEarliest
	s.Equal(numbers(6, 10), s.consume(options, 4))
}

func groupFollowsTopics(s *suite) {
	s.filled(1)
	s.NoError(s.b.CreateTopic(s.ctx, "refunds", topic.Config{Partitions: 1}))
	s.send(s.producer("refunds", furrow.ProducerOptions{}), text("refund"))
	m := s.join(furrow.GroupOptions{Group: billing, Topics: []string{orders, "refunds"}})
	s.ElementsMatch([]string{"0", "refund"}, values(s.poll(m, 2)))
	s.NoError(m.Commit(s.ctx))

	s.NoError(s.b.DeleteTopic(s.ctx, "refunds"))
	s.NoError(s.b.AlterTopic(s.ctx, orders, func(c *topic.Config) { c.Partitions = 2 }))
	s.send(s.producer(orders, furrow.ProducerOptions{Partitioner: topic.Fixed(1)}), text("added"))
	s.Equal([]string{"added"}, values(s.poll(m, 1)))
	s.Equal([]group.Offset{{Topic: orders, Offset: 1}, {Topic: orders, Partition: 1, Offset: 1}}, m.Positions())
}

func groupAdmin(s *suite) {
	s.filled(10)
	_, err := s.b.DescribeGroup(s.ctx, billing)
	s.ErrorIs(err, furrow.ErrUnknownGroup)
	s.ErrorIs(s.b.DeleteGroup(s.ctx, billing), furrow.ErrUnknownGroup)

	options := billingOptions()
	options.MemberID = "worker-1"
	m := s.join(options)
	s.poll(m, 3)
	s.NoError(m.Commit(s.ctx))
	kind := map[bool]group.Kind{true: group.KindEmbedded, false: group.KindNetwork}[s.can.Embedded]
	s.Equal(group.Description{
		Name: billing, Kind: kind, Assignor: "furrow-range",
		Members:    []group.Member{{ID: "worker-1", Topics: []string{orders}, Partitions: []group.Partition{{Topic: orders}}}},
		Partitions: []group.Progress{{Topic: orders, Owner: "worker-1", Committed: 3, End: 10, Lag: 7}},
	}, s.describeGroup())
	summaries, err := s.b.Groups(s.ctx)
	s.NoError(err)
	s.Equal([]group.Summary{{Name: billing, Kind: kind, Members: 1}}, summaries)
	_, err = s.b.ResetGroup(s.ctx, billing, furrow.ResetOptions{})
	s.ErrorIs(err, furrow.ErrConflict)
	s.ErrorIs(s.b.DeleteGroup(s.ctx, billing), furrow.ErrConflict)
	s.NoError(m.Close())

	for _, dryRun := range []bool{true, false} {
		moves, err := s.b.ResetGroup(s.ctx, billing, furrow.ResetOptions{To: furrow.AtOffset(8), DryRun: dryRun})
		s.NoError(err)
		s.Equal([]group.Move{{Topic: orders, From: 3, To: 8, Cause: group.CauseReset}}, moves)
	}
	s.Equal(numbers(8, 10), s.consume(billingOptions(), 2))
	s.NoError(s.b.DeleteGroup(s.ctx, billing))
	summaries, err = s.b.Groups(s.ctx)
	s.NoError(err)
	s.Empty(summaries)
}

// forgetful leaves a partition without an owner.
type forgetful struct{}

func (forgetful) Name() string { return "forgetful" }

func (forgetful) Assign([]group.Member, map[string]int) (group.Assignment, error) { return nil, nil }

func badMembers(s *suite) {
	s.filled(1)
	options := billingOptions()
	options.MemberID = "taken"
	m := s.join(options)
	s.poll(m, 1)
	for cause, bad := range map[error][]furrow.GroupOptions{
		furrow.ErrInvalid: {
			{Topics: []string{orders}}, {Group: billing}, {Group: billing, Topics: []string{orders}, MemberID: "a\n"},
			{Group: "other", Topics: []string{orders}, Assignor: forgetful{}},
		},
		furrow.ErrUnknownTopic: {{Group: billing, Topics: []string{orders, "missing"}}},
		furrow.ErrConflict:     {options, {Group: billing, Topics: []string{orders}, Assignor: group.RoundRobin{}}},
	} {
		for _, options := range bad {
			s.ErrorIs(s.b.Consume(s.ctx, options, func(context.Context, furrow.Record) error { return nil }), cause, "%+v", options)
		}
	}
	s.Len(s.describeGroup().Members, 1)
}

func atomicWrite(s *suite) {
	s.start(topic.Config{Partitions: 2}, furrow.ProducerOptions{})
	var write furrow.AtomicWrite
	write.AddTo(orders, 0, text("debit"))
	write.AddTo(orders, 1, text("credit"))
	_, err := s.b.WriteAtomic(s.ctx, &write)
	stored := values(append(s.stored(orders, 0), s.stored(orders, 1)...))
	if s.can.Embedded {
		s.NoError(err)
		s.Equal([]string{"debit", "credit"}, stored)
	} else {
		s.ErrorIs(err, errors.ErrUnsupported)
		s.Empty(stored)
	}
}
