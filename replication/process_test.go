package replication_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

const leaderDirVariable = "FURROW_TEST_LEADER_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(leaderDirVariable); dir != "" {
		leadUntilKilled(dir)
	}
	os.Exit(m.Run())
}

var billing = furrow.GroupOptions{Group: "billing", Topics: []string{"orders"}, CommitInterval: 10 * time.Millisecond}

// leadUntilKilled is the other process. It prints its address, and then a line
// for each message that is acknowledged, and each that its group handles.
func leadUntilKilled(dir string) {
	// The deadline ends a process whose test has died.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	b, err := furrow.Open(dir, furrow.Options{})
	check(err)
	leader, err := replication.Lead(b, replication.LeaderOptions{Address: "127.0.0.1:0"})
	check(err)
	check(b.CreateTopic(ctx, "orders", topic.Config{Partitions: 4}))
	fmt.Println(leader.Address())
	check(leader.WaitInSync(ctx, "spare"))
	p, err := b.NewProducer("orders", furrow.ProducerOptions{})
	check(err)
	for writer := range 16 {
		go func() {
			for i := 0; ; i++ {
				m := value(fmt.Sprint(writer, "-", i))
				at, err := p.Send(ctx, m)
				check(err)
				fmt.Printf("acknowledged %d/%d/%s\n", at.Partition, at.Offset, m.Value)
			}
		}()
	}
	check(b.Consume(ctx, billing, func(_ context.Context, r furrow.Record) error {
		_, err := fmt.Printf("handled %s\n", describe(r))
		return err
	}))
	check(ctx.Err())
}

func describe(r furrow.Record) string { return fmt.Sprintf("%d/%d/%s", r.Partition, r.Offset, r.Value) }

func TestGroupResumesOnTheFollowerAfterTheLeaderIsKilled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, os.Args[0])
	process.Env, process.Stderr = append(os.Environ(), leaderDirVariable+"="+t.TempDir()), os.Stderr
	stdout, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan())

	b, err := furrow.Open(t.TempDir(), furrow.Options{})
	require.NoError(t, err)
	defer b.Close()
	follower, err := replication.Follow(b, replication.FollowerOptions{Name: "spare", LeaderAddress: lines.Text()})
	require.NoError(t, err)
	committed := func() (sum int64) {
		description, _ := b.DescribeGroup(ctx, billing.Group) // unknown until its first commit arrives
		for _, p := range description.Partitions {
			sum += max(p.Committed, 0)
		}
		return sum
	}
	events := map[string]map[string]bool{"acknowledged": {}, "handled": {}}
	for killed := false; lines.Scan(); {
		event, record, _ := strings.Cut(lines.Text(), " ")
		events[event][record] = true
		if !killed && len(events["acknowledged"]) >= 2000 && committed() > 0 {
			require.NoError(t, process.Process.Kill())
			killed = true
		}
	}
	require.Error(t, process.Wait())
	require.NoError(t, ctx.Err())

	_, err = follower.Promote(replication.PromoteOptions{Leader: replication.LeaderOptions{Address: "127.0.0.1:0"}})
	require.NoError(t, err)
	stored := map[string]bool{}
	for partition := range 4 {
		p, err := b.NewProducer("orders", furrow.ProducerOptions{Partitioner: topic.Fixed(partition)})
		require.NoError(t, err)
		_, err = p.Send(ctx, value("after"))
		require.NoError(t, err)
		c, err := b.NewConsumer("orders", partition, furrow.ConsumerOptions{StopAtEnd: true})
		require.NoError(t, err)
		for r, err := range c.Records(ctx) {
			require.NoError(t, err)
			stored[describe(r)] = true
		}
	}
	for event, records := range events {
		for record := range records {
			require.True(t, stored[record], "%s was %s, and is lost", record, event)
		}
	}

	remaining := len(stored) - int(committed())
	require.Less(t, remaining, len(stored))
	resumed := make(chan string, len(stored))
	consuming, stop := context.WithCancel(ctx)
	require.NoError(t, b.Consume(consuming, billing, func(_ context.Context, r furrow.Record) error {
		if resumed <- describe(r); len(resumed) == remaining {
			stop()
		}
		return nil
	}))
	stop()
	require.Len(t, resumed, remaining)
	for len(resumed) > 0 {
		events["handled"][<-resumed] = true
	}
	require.Equal(t, stored, events["handled"], "the group skips nothing")
}
