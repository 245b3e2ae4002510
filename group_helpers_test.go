package furrow_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/group"
	"github.com/furrow/furrow/topic"
)

// queueRig is a broker with the topic "jobs", which the group "workers" reads.
type queueRig struct {
	*require.Assertions
	t   *testing.T
	ctx context.Context
	b   *furrow.Broker
}

// withQueue runs a test on a fake clock.
func withQueue(t *testing.T, partitions int, test func(q *queueRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		q := onBroker(t, furrowtest.New(t))
		q.create("jobs", topic.Config{Partitions: partitions})
		test(q)
	})
}

func onBroker(t *testing.T, b *furrow.Broker) *queueRig {
	return &queueRig{Assertions: require.New(t), t: t, ctx: t.Context(), b: b}
}

func (q *queueRig) create(name string, config topic.Config) {
	q.t.Helper()
	q.NoError(q.b.CreateTopic(q.ctx, name, config))
}

func (q *queueRig) send(name string, partition int, messages ...furrow.Message) {
	q.t.Helper()
	p, err := q.b.NewProducer(name, furrow.ProducerOptions{Partitioner: topic.Fixed(partition)})
	q.NoError(err)
	q.NoError(p.SendBatch(q.ctx, messages, nil))
	q.NoError(p.Close())
}

// jobs returns the messages numbered [from, to), each with a key of its own.
func jobs(from, to int) (messages []furrow.Message) {
	for i := from; i < to; i++ {
		messages = append(messages, furrow.Message{Key: fmt.Append(nil, "key-", i), Value: fmt.Append(nil, i)})
	}
	return messages
}

func jobNumber(r furrow.Record) int {
	n, _ := strconv.Atoi(string(r.Value))
	return n
}

func jobNumbers(records []furrow.Record) []int {
	numbers := []int{}
	for _, r := range records {
		numbers = append(numbers, jobNumber(r))
	}
	return numbers
}

func span(from, to int) []int {
	numbers := []int{}
	for i := from; i < to; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func workers(id string) furrow.GroupOptions {
	return furrow.GroupOptions{Group: "workers", Topics: []string{"jobs"}, MemberID: id}
}

func jobsPartition(i int) group.Partition { return group.Partition{Topic: "jobs", Partition: i} }

func (q *queueRig) join(options furrow.GroupOptions) *furrow.Member {
	q.t.Helper()
	m, err := q.b.JoinGroup(q.ctx, options)
	q.NoError(err)
	return m
}

// poll returns up to limit records, or none if the member has none within 10 ms.
func (q *queueRig) poll(m *furrow.Member, limit int) []furrow.Record {
	q.t.Helper()
	ctx, cancel := context.WithTimeout(q.ctx, 10*time.Millisecond)
	defer cancel()
	records := make([]furrow.Record, limit)
	n, err := m.Poll(ctx, records)
	if err != nil {
		q.ErrorIs(err, context.DeadlineExceeded)
	}
	return records[:n]
}

func (q *queueRig) describe() group.Info {
	q.t.Helper()
	d, err := q.b.DescribeGroup(q.ctx, "workers")
	q.NoError(err)
	return d
}

func (q *queueRig) committed() (offsets []int64) {
	q.t.Helper()
	for _, p := range q.describe().Partitions {
		offsets = append(offsets, p.Committed)
	}
	return offsets
}

func (q *queueRig) owners() (owners []string) {
	q.t.Helper()
	for _, p := range q.describe().Partitions {
		owners = append(owners, p.Owner)
	}
	return owners
}

// stored returns all that a topic holds, partition after partition.
func (q *queueRig) stored(name string) (records []furrow.Record) {
	q.t.Helper()
	info, err := q.b.DescribeTopic(q.ctx, name)
	q.NoError(err)
	for i := range info.Partitions {
		c, err := q.b.NewConsumer(name, i, furrow.ConsumerOptions{StopAtEnd: true})
		q.NoError(err)
		for r, err := range c.Records(q.ctx) {
			q.NoError(err)
			records = append(records, r)
		}
		q.NoError(c.Close())
	}
	return records
}

type jobHandler = func(context.Context, furrow.Record) error

// start runs Consume until the returned function, which gives its result.
func (q *queueRig) start(options furrow.GroupOptions, handler jobHandler) (stop func() error) {
	return q.background(func(ctx context.Context) error { return q.b.Consume(ctx, options, handler) })
}

func (q *queueRig) background(run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(q.ctx)
	result := make(chan error, 1)
	go func() { result <- run(ctx) }()
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}

// pass lets fake time go by, and all that it sets off.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// tally records the jobs that handlers have done.
type tally struct {
	mu      sync.Mutex
	records []furrow.Record
}

func (l *tally) handle(_ context.Context, r furrow.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, r)
	return nil
}

func (l *tally) numbers() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return jobNumbers(l.records)
}

// slowly returns a handler that works for a time, unless it is cancelled.
func (l *tally) slowly(d time.Duration) jobHandler {
	return func(ctx context.Context, r furrow.Record) error {
		select {
		case <-time.After(d):
			return l.handle(ctx, r)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
