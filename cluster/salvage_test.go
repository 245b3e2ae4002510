package cluster_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/cluster"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

func send(t *testing.T, broker *furrow.Broker, values ...string) {
	t.Helper()
	producer, err := broker.NewProducer("t", furrow.ProducerOptions{})
	require.NoError(t, err)
	for _, value := range values {
		_, err = producer.Send(within(t, time.Minute), furrow.Message{Value: []byte(value)})
		require.NoError(t, err)
	}
	require.NoError(t, producer.Close())
}

// alone opens a directory with no node.
func alone(t *testing.T, dir string, use func(*furrow.Broker)) {
	t.Helper()
	broker, err := furrow.Open(dir, furrow.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, broker.Close()) }()
	use(broker)
}

func (c *trio) requireRefused(id int, reason string) {
	c.t.Helper()
	node, err := c.launch(id)
	if err == nil {
		defer node.Close()
	}
	require.ErrorIs(c.t, err, furrow.ErrConflict)
	require.ErrorContains(c.t, err, reason)
}

// A backup has the cluster's topic ids and epochs. What it stores by itself would
// pass for the leader's messages at the same offsets.
func TestABackupThatHasTakenWritesCannotJoin(t *testing.T) {
	for _, asLeader := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newTrio(t).start(1, 2, 3)
			broker, backup := c.nodes[1].Broker(), filepath.Join(c.dir, "backup")
			require.NoError(t, broker.CreateTopic(t.Context(), "t", topic.Config{MinInSync: 1}))
			send(t, broker, "shared")
			time.Sleep(time.Second) // node 3 hears of the high watermark
			require.NoError(t, c.nodes[3].Broker().Backup(t.Context(), backup, furrow.BackupOptions{}))
			require.NoError(t, c.nodes[3].Close())
			send(t, broker, "acknowledged")
			alone(t, backup, func(b *furrow.Broker) {
				if asLeader {
					leader, err := replication.Lead(b, replication.LeaderOptions{Address: "primary:1", Transport: new(replication.Memory)})
					require.NoError(t, err)
					defer leader.Close()
				}
				send(t, b, "stray")
			})

			require.NoError(t, errors.Join(os.RemoveAll(c.path(3)), os.Rename(backup, c.path(3))))
			c.requireRefused(3, "has been a store of its own")
		})
	}
}

func TestAStandbysLeaderThatBecameANodeCannotLeadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTrio(t)
		options := replication.LeaderOptions{Address: "primary:1", Transport: new(replication.Memory)}
		alone(t, c.path(2), func(b *furrow.Broker) {
			leader, err := replication.Lead(b, options)
			require.NoError(t, err)
			defer leader.Close()
			require.NoError(t, b.CreateTopic(t.Context(), "t", topic.Config{}))
			send(t, b, "as a leader")
		})
		c.start(1, 2, 3)
		time.Sleep(5 * time.Second)
		send(t, c.nodes[1].Broker(), "as a node")
		require.NoError(t, c.nodes[2].Close())

		alone(t, c.path(2), func(b *furrow.Broker) {
			_, err := replication.Lead(b, options)
			require.ErrorContains(t, err, "belongs to a cluster")
			_, err = replication.Follow(b, replication.FollowerOptions{LeaderAddress: "other:1", Transport: options.Transport})
			require.ErrorContains(t, err, "belongs to a cluster")
		})
		c.start(2)
	})
}

func TestTheLastCopyCanBeDetachedAndRepairedAndFoundACluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTrio(t).start(1, 2, 3)
		require.NoError(t, c.nodes[1].Broker().CreateTopic(t.Context(), "t", topic.Config{}))
		send(t, c.nodes[1].Broker(), "first", "second", "third")
		require.NoError(t, c.nodes[2].Close())
		segments, err := filepath.Glob(filepath.Join(c.path(2), "topics", "t", "0", "*.kafka"))
		require.NoError(t, err)
		require.Len(t, segments, 1)
		data, err := os.ReadFile(segments[0])
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(segments[0], bytes.Replace(data, []byte("second"), []byte("broken"), 1), 0o600))

		_, err = furrow.Repair(t.Context(), c.path(2), furrow.RepairOptions{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		alone(t, c.path(2), func(b *furrow.Broker) { require.NoError(t, replication.Detach(b)) })
		losses, err := furrow.Repair(t.Context(), c.path(2), furrow.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, losses, 1)
		c.requireRefused(2, "detached from its cluster")
		require.NoError(t, os.RemoveAll(filepath.Join(c.path(2), "cluster")))
		c.requireRefused(2, "has been a store of its own")

		require.NoError(t, errors.Join(c.nodes[1].Close(), c.nodes[3].Close(), os.RemoveAll(c.path(1)), os.RemoveAll(c.path(3))))
		c.start(1, 2, 3)
		time.Sleep(5 * time.Second)
		require.NoError(t, c.nodes[2].Close())
		status, err := cluster.Describe(t.Context(), c.nodes[1].Broker())
		require.NoError(t, err)
		require.Equal(t, []int{1, 3}, status.Partitions[1].InSync)
		consumer, err := c.nodes[1].Broker().NewConsumer("t", 0, furrow.ConsumerOptions{})
		require.NoError(t, err)
		for _, want := range []string{"first", "third"} {
			var records [1]furrow.Record
			_, err := consumer.Poll(within(t, time.Minute), records[:])
			require.NoError(t, err)
			require.Equal(t, want, string(records[0].Value))
		}
	})
}
