package furrow_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/group"
	"github.com/furrow/furrow/topic"
)

func TestMembersSharePartitionsByTheRangeRule(t *testing.T) {
	withQueue(t, 5, func(q *queueRig) {
		members := map[string]*furrow.Member{}
		for _, id := range []string{"d", "b", "a", "c"} {
			members[id] = q.join(workers(id))
		}
		q.Equal([]string{"a", "a", "b", "b", "c"}, q.owners())
		for i := range 5 {
			q.send("jobs", i, jobs(i, i+1)...)
		}
		for id, want := range map[string][]int{"a": {0, 1}, "b": {2, 3}, "c": {4}, "d": {}} {
			q.ElementsMatch(want, jobNumbers(q.poll(members[id], 10)), id)
		}
		d := q.describe()
		q.Equal(group.KindEmbedded, d.Kind)
		q.Equal("furrow-range", d.Assignor)
		q.Equal(group.MemberInfo{ID: "b", Topics: []string{"jobs"}, Partitions: []group.Partition{jobsPartition(2), jobsPartition(3)}}, d.Members[1])
		q.EqualValues(5, d.Lag())

		q.NoError(members["b"].Close())
		q.Equal([]string{"a", "a", "c", "c", "c"}, q.owners(), "partition 4 moves once c has polled")
		q.ElementsMatch([]int{2, 3}, jobNumbers(q.poll(members["c"], 10)))
		q.Equal([]string{"a", "a", "c", "c", "d"}, q.owners())
	})
}

func TestStaleOwnerIsFencedWhetherItCommitsLowerOrHigher(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 100)...)
		var lost []group.Partition
		options := workers("a")
		options.SessionTimeout, options.OnLost = time.Second, func(_ context.Context, p []group.Partition) { lost = p }
		a := q.join(options)
		q.Len(q.poll(a, 80), 80)
		b := q.join(workers("b"))
		q.Empty(q.poll(b, 50))

		pass(time.Second)
		q.Equal(span(0, 50), jobNumbers(q.poll(b, 50)), "what a had not committed comes again")
		q.NoError(b.Commit(q.ctx))
		q.ErrorIs(a.CommitOffsets(q.ctx, group.Offset{Topic: "jobs", Offset: 10}), furrow.ErrFenced)
		q.ErrorIs(a.Commit(q.ctx), furrow.ErrFenced)
		q.Equal([]int64{50}, q.committed())

		q.Empty(q.poll(a, 100), "it joins again, and waits for b")
		q.Equal([]group.Partition{jobsPartition(0)}, lost)
		q.Empty(q.poll(b, 1))
		q.ErrorIs(b.CommitOffsets(q.ctx, group.Offset{Topic: "jobs", Offset: 99}), furrow.ErrFenced)
		q.Equal(span(50, 100), jobNumbers(q.poll(a, 100)))
	})
}

func TestWaitingInPollCountsAsResponding(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		m := q.join(workers("a"))
		stop := q.background(func(ctx context.Context) error {
			_, err := m.Poll(ctx, make([]furrow.Record, 1))
			return err
		})
		pass(time.Hour)
		q.Equal([]string{"a"}, q.owners())
		q.NoError(m.Close())
		pass(0)
		q.ErrorIs(stop(), furrow.ErrClosed)
		q.NoError(m.Close())
	})
}

func TestMemberCanCommitAsItsPartitionIsRevoked(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 10)...)
		var b *furrow.Member
		options := workers("b")
		options.OnAssigned = func(ctx context.Context, p []group.Partition) { q.NoError(b.Seek(ctx, p[0], furrow.AtOffset(2))) }
		options.OnRevoked = func(ctx context.Context, _ []group.Partition) { q.NoError(b.Commit(ctx)) }
		b = q.join(options)
		q.Equal(span(2, 6), jobNumbers(q.poll(b, 4)))
		a := q.join(workers("a"))
		q.Empty(q.poll(b, 4))
		q.Empty(b.Positions())
		q.Equal(span(6, 10), jobNumbers(q.poll(a, 10)))
	})
}

func TestMemberSeeksPausesAndResumes(t *testing.T) {
	withQueue(t, 2, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 5)...)
		q.send("jobs", 1, jobs(5, 10)...)
		m := q.join(workers(""))
		m.Pause(jobsPartition(1))
		q.NoError(m.Seek(q.ctx, jobsPartition(0), furrow.AtOffset(3)))
		q.Equal(span(3, 5), jobNumbers(q.poll(m, 10)))
		q.Empty(q.poll(m, 10))
		m.Resume(jobsPartition(1))
		q.Equal(span(5, 10), jobNumbers(q.poll(m, 10)))
		q.NoError(m.Commit(q.ctx))

		q.ErrorIs(m.Seek(q.ctx, jobsPartition(0), furrow.AtOffset(6)), furrow.ErrOutOfRange)
		q.ErrorIs(m.Seek(q.ctx, jobsPartition(2), furrow.Earliest()), furrow.ErrFenced)
		q.NoError(m.Seek(q.ctx, jobsPartition(0), furrow.Earliest()))
		q.Equal([]group.Offset{{Topic: "jobs"}, {Topic: "jobs", Partition: 1, Offset: 5}}, m.Positions())
		q.NoError(m.Commit(q.ctx))
		q.Equal([]int64{0, 5}, q.committed())
	})
}

func TestBusyPartitionHidesNeitherAnotherNorItsError(t *testing.T) {
	withQueue(t, 3, func(q *queueRig) {
		m := q.join(workers(""))
		for i := range 3 {
			q.send("jobs", i, jobs(0, 1000)...)
		}
		q.NoError(q.b.DeleteBefore(q.ctx, "jobs", 2, 5))
		seen, records := map[int]bool{}, make([]furrow.Record, 10)
		for range 3 {
			if _, err := m.Poll(q.ctx, records); err != nil {
				q.ErrorIs(err, furrow.ErrOutOfRange)
				records[0].Partition = 2
			}
			seen[records[0].Partition] = true
		}
		q.Len(seen, 3)
	})
}

func TestCommitPastTheEndChangesNothing(t *testing.T) {
	withQueue(t, 2, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 5)...)
		m := q.join(workers(""))
		good := group.Offset{Topic: "jobs", Offset: 5}
		for _, offset := range []int64{1, -1} {
			err := m.CommitOffsets(q.ctx, good, group.Offset{Topic: "jobs", Partition: 1, Offset: offset})
			q.ErrorIs(err, furrow.ErrOutOfRange)
			q.ErrorContains(err, fmt.Sprintf(`group "workers": topic "jobs" partition 1: offset %d`, offset))
		}
		q.Equal([]int64{0, 0}, q.committed())
		q.NoError(m.CommitOffsets(q.ctx, good))
		q.Equal([]int64{5, 0}, q.committed())
	})
}

func TestLagCountsAPartitionAddedWhileTheGroupWasAway(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		q.NoError(q.join(workers("")).Close())
		q.NoError(q.b.AlterTopic(q.ctx, "jobs", func(c *topic.Config) { c.Partitions = 2 }))
		q.send("jobs", 1, jobs(0, 3)...)
		q.Equal([]int64{0, -1}, q.committed())
		q.EqualValues(3, q.describe().Lag())
	})
}

func TestStartingPositionIsStoredAtTheFirstJoin(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 5)...)
		options := workers("")
		options.From = furrow.Latest()
		q.NoError(q.join(options).Close())
		q.send("jobs", 0, jobs(5, 8)...)
		q.Equal(span(5, 8), jobNumbers(q.poll(q.join(options), 10)))
	})
}

// fussyAssignor is the range rule, but for one number of members.
type fussyAssignor struct {
	group.Assignor
	members int
	then    group.Assignment
}

func (a fussyAssignor) Assign(members []group.MemberInfo, partitions map[string]int) (group.Assignment, error) {
	if len(members) == a.members {
		return a.then, nil
	}
	return a.Assignor.Assign(members, partitions)
}

func TestRefusedJoinLeavesTheGroupAsItWas(t *testing.T) {
	both := []group.Partition{jobsPartition(0), jobsPartition(1)}
	for text, then := range map[string]group.Assignment{
		`topic "jobs" partition 0 to both "a" and "b"`: {"a": both, "b": both},
		`topic "jobs" partition 1 to no member`:        {"b": both[:1]},
	} {
		withQueue(t, 2, func(q *queueRig) {
			with := func(id string, assignor group.Assignor) furrow.GroupOptions {
				options := workers(id)
				options.Assignor = assignor
				return options
			}
			fussy := fussyAssignor{Assignor: group.Range(), members: 2, then: then}
			a := q.join(with("a", fussy))
			q.Empty(q.poll(a, 1))
			before := q.describe()

			_, err := q.b.JoinGroup(q.ctx, with("b", fussy))
			q.ErrorIs(err, furrow.ErrInvalid)
			q.ErrorContains(err, text)
			_, err = q.b.JoinGroup(q.ctx, with("a", fussy))
			q.ErrorIs(err, furrow.ErrConflict)
			q.ErrorContains(err, `a member with the id "a"`)
			_, err = q.b.JoinGroup(q.ctx, with("b", group.RoundRobin()))
			q.ErrorIs(err, furrow.ErrConflict)
			q.ErrorContains(err, "roundrobin")
			_, err = q.b.JoinGroup(q.ctx, furrow.GroupOptions{Group: "workers", Topics: []string{"jobs"}, Workers: 2})
			q.ErrorIs(err, furrow.ErrInvalid)

			q.Empty(q.poll(a, 1))
			q.Equal(before, q.describe())
		})
	}
}

func TestAssignorThatFailsLaterStopsItsMembers(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		options := workers("a")
		options.Assignor = fussyAssignor{Assignor: group.Range(), members: 1, then: group.Assignment{"a": {jobsPartition(0)}}}
		stop := q.start(options, new(tally).handle)
		pass(0)
		q.NoError(q.b.AlterTopic(q.ctx, "jobs", func(c *topic.Config) { c.Partitions = 2 }))
		pass(0)
		q.ErrorContains(stop(), "partition 1 to no member")
	})
}

func TestResetMovesAGroupOrOnlySaysHow(t *testing.T) {
	withQueue(t, 2, func(q *queueRig) {
		q.send("jobs", 0, jobs(0, 4)...)
		pass(time.Hour)
		noon := time.Now()
		q.send("jobs", 0, jobs(4, 10)...)
		q.send("jobs", 1, jobs(10, 13)...)
		reset := func(options furrow.ResetOptions) ([]group.Move, error) {
			return q.b.ResetGroup(q.ctx, "workers", options)
		}

		_, err := reset(furrow.ResetOptions{})
		q.ErrorIs(err, furrow.ErrUnknownGroup)
		moves, err := reset(furrow.ResetOptions{To: furrow.Latest(), Topics: []string{"jobs"}})
		q.NoError(err)
		q.Equal(group.Move{Topic: "jobs", Partition: 1, From: -1, To: 3, Cause: group.CauseReset}, moves[1])
		q.Equal([]int64{10, 3}, q.committed())

		moves, err = reset(furrow.ResetOptions{To: furrow.AtTime(noon), DryRun: true})
		q.NoError(err)
		q.Equal(group.Move{Topic: "jobs", From: 10, To: 4, Cause: group.CauseReset}, moves[0])
		_, err = reset(furrow.ResetOptions{To: furrow.AtOffset(7)})
		q.ErrorIs(err, furrow.ErrOutOfRange, "partition 1 has no offset 7")
		_, err = reset(furrow.ResetOptions{Topics: []string{"jobs", "missing"}})
		q.ErrorIs(err, furrow.ErrUnknownTopic)
		_, err = reset(furrow.ResetOptions{Partitions: []int{0, 2}})
		q.ErrorContains(err, "partition 2")
		q.Equal([]int64{10, 3}, q.committed())

		_, err = reset(furrow.ResetOptions{To: furrow.AtOffset(7), Partitions: []int{0}})
		q.NoError(err)
		m := q.join(workers(""))
		q.Equal(span(7, 10), jobNumbers(q.poll(m, 10)))

		_, err = reset(furrow.ResetOptions{})
		q.ErrorIs(err, furrow.ErrConflict)
		q.ErrorIs(q.b.DeleteGroup(q.ctx, "workers"), furrow.ErrConflict)
		q.Equal([]int64{7, 3}, q.committed())
		q.NoError(m.Close())
		_, err = reset(furrow.ResetOptions{})
		q.NoError(err)
		q.Equal([]int64{0, 0}, q.committed())

		q.NoError(q.b.DeleteGroup(q.ctx, "workers"))
		q.ErrorIs(q.b.DeleteGroup(q.ctx, "workers"), furrow.ErrUnknownGroup)
		_, err = q.b.DescribeGroup(q.ctx, "workers")
		q.ErrorIs(err, furrow.ErrUnknownGroup)
	})
}

func TestGroupNamesStayApartAndOffsetsBelongToTheTopicsID(t *testing.T) {
	dir := t.TempDir()
	q := onBroker(t, openDir(t, dir, furrow.Options{}))
	q.create("jobs", topic.Config{})
	q.send("jobs", 0, jobs(0, 10)...)
	names := []string{"..", "CON", "Orders", "a.", "a/b", "e\u0301", "orders", "\u00e9"}
	for i, name := range names {
		_, err := q.b.ResetGroup(q.ctx, name, furrow.ResetOptions{To: furrow.AtOffset(int64(i)), Topics: []string{"jobs"}})
		q.NoError(err)
	}

	reader := openDir(t, dir, furrow.Options{ReadOnly: true})
	groups, err := reader.Groups(q.ctx)
	q.NoError(err)
	q.Len(groups, len(names))
	for i, name := range names {
		q.Equal(group.Summary{Name: name, Kind: group.KindEmpty}, groups[i])
		d, err := reader.DescribeGroup(q.ctx, name)
		q.NoError(err)
		q.Equal([]group.PartitionInfo{{Topic: "jobs", Committed: int64(i), End: 10, Lag: int64(10 - i)}}, d.Partitions)
	}
	_, err = reader.JoinGroup(q.ctx, workers(""))
	q.ErrorIs(err, furrow.ErrReadOnly)
	q.ErrorIs(reader.DeleteGroup(q.ctx, "CON"), furrow.ErrReadOnly)
	topics, err := reader.Topics(q.ctx)
	q.NoError(err)
	q.Equal([]string{"jobs"}, topics)

	q.NoError(q.b.DeleteTopic(q.ctx, "jobs"))
	q.create("jobs", topic.Config{})
	q.send("jobs", 0, jobs(0, 10)...)
	groups, err = reader.Groups(q.ctx)
	q.NoError(err)
	q.Empty(groups)
	q.Len(q.poll(q.join(furrow.GroupOptions{Group: "orders", Topics: []string{"jobs"}}), 20), 10)
}

func TestTopicDropsOnlyWhatAllOfItsGroupsHavePassed(t *testing.T) {
	withQueue(t, 1, func(q *queueRig) {
		q.NoError(q.b.AlterTopic(q.ctx, "jobs", func(c *topic.Config) { c.DropConsumed, c.SegmentBytes = true, 64 }))
		for i := range 10 {
			q.send("jobs", 0, jobs(i, i+1)...)
		}
		startAfter := func(name string, offset int64) int {
			if name != "" {
				_, err := q.b.ResetGroup(q.ctx, name, furrow.ResetOptions{To: furrow.AtOffset(offset), Topics: []string{"jobs"}})
				q.NoError(err)
			}
			pass(2 * time.Minute)
			return 10 - len(q.stored("jobs"))
		}
		q.Zero(startAfter("", 0), "a topic with no group keeps everything")
		q.Equal(3, startAfter("slow", 3))
		q.Equal(3, startAfter("fast", 8))
		q.Equal(5, startAfter("slow", 5))
		q.NoError(q.b.DeleteGroup(q.ctx, "slow"))
		q.Equal(8, startAfter("", 0))
	})
}
