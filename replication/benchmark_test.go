package replication_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

// openTemporary returns a broker on real files, and a func that removes them.
func openTemporary(b *testing.B) (*furrow.Broker, func()) {
	dir := b.TempDir()
	broker, err := furrow.Open(dir, furrow.Options{})
	require.NoError(b, err)
	return broker, func() {
		require.NoError(b, broker.Close())
		require.NoError(b, os.RemoveAll(dir))
	}
}

// warmPageCache writes and removes a scratch file. A virtual machine is slow to touch
// memory that has lain free, and whichever side came second would pay for that.
func warmPageCache(b *testing.B) {
	file, err := os.CreateTemp(b.TempDir(), "")
	require.NoError(b, err)
	zeros := make([]byte, 1<<20)
	for range 2 * catchUpBytes / len(zeros) {
		_, err = file.Write(zeros)
		require.NoError(b, err)
	}
	require.NoError(b, errors.Join(file.Close(), os.Remove(file.Name())))
}

const catchUpBytes = 256 << 20

// BenchmarkCatchUp fills a lone store in batches of 1,000 messages, and then has
// an empty follower copy it over TCP, from Follow until the last message can be
// read there. ratio is the follower's rate over the local one.
func BenchmarkCatchUp(b *testing.B) {
	for _, mode := range []topic.SyncMode{topic.SyncAlways, topic.SyncNever} {
		for _, sizeBytes := range []int{100, 1024} {
			b.Run(fmt.Sprintf("sync=%v/bytes=%d", mode, sizeBytes), func(b *testing.B) {
				batch := make([]furrow.Message, 1000)
				for i := range batch {
					batch[i].Value = make([]byte, sizeBytes)
					_, _ = rand.Read(batch[i].Value) // never fails
				}
				batches := catchUpBytes / sizeBytes / len(batch)
				var local, copying time.Duration
				for b.Loop() {
					primary, removePrimary := openTemporary(b)
					spare, removeSpare := openTemporary(b)
					require.NoError(b, primary.CreateTopic(b.Context(), "orders", topic.Config{Sync: mode}))
					p, err := primary.NewProducer("orders", furrow.ProducerOptions{})
					require.NoError(b, err)
					warmPageCache(b)
					started := time.Now()
					for range batches {
						require.NoError(b, p.SendBatch(b.Context(), batch, nil))
					}
					local += time.Since(started)

					leader, err := replication.Lead(primary, replication.LeaderOptions{Address: "127.0.0.1:0"})
					require.NoError(b, err)
					warmPageCache(b)
					started = time.Now()
					follower, err := replication.Follow(spare, replication.FollowerOptions{LeaderAddress: leader.Address()})
					require.NoError(b, err)
					require.Eventually(b, func() bool {
						info, err := spare.DescribeTopic(b.Context(), "orders")
						return err == nil && info.Partitions[0].End == int64(batches*len(batch))
					}, time.Minute, 2*time.Millisecond)
					copying += time.Since(started)

					require.NoError(b, follower.Close())
					require.NoError(b, leader.Close())
					removePrimary()
					removeSpare()
				}
				megabytes := float64(b.N*batches*len(batch)*sizeBytes) / 1e6
				b.ReportMetric(megabytes/local.Seconds(), "local-MB/s")
				b.ReportMetric(megabytes/copying.Seconds(), "follower-MB/s")
				b.ReportMetric(local.Seconds()/copying.Seconds(), "ratio")
			})
		}
	}
}

// BenchmarkDurableSend has writers send single messages to 12 partitions at
// acks -1, first on a lone store and then with a follower over TCP. ratio is
// the replicated rate over the lone one.
func BenchmarkDurableSend(b *testing.B) {
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprint("writers=", writers), func(b *testing.B) {
			primary, removePrimary := openTemporary(b)
			defer removePrimary()
			spare, removeSpare := openTemporary(b)
			defer removeSpare()
			require.NoError(b, primary.CreateTopic(b.Context(), "orders", topic.Config{Partitions: 12, Partitioner: "round-robin"}))
			rate := func() float64 {
				p, err := primary.NewProducer("orders", furrow.ProducerOptions{})
				require.NoError(b, err)
				var sent atomic.Int64
				var group sync.WaitGroup
				started := time.Now()
				for range writers {
					group.Go(func() {
						for m := (furrow.Message{Value: make([]byte, 100)}); sent.Add(1) <= int64(b.N); {
							if _, err := p.Send(b.Context(), m); err != nil {
								b.Error(err)
							}
						}
					})
				}
				group.Wait()
				return float64(b.N) / time.Since(started).Seconds()
			}
			lone := rate()
			leader, err := replication.Lead(primary, replication.LeaderOptions{Address: "127.0.0.1:0"})
			require.NoError(b, err)
			defer leader.Close()
			follower, err := replication.Follow(spare, replication.FollowerOptions{LeaderAddress: leader.Address()})
			require.NoError(b, err)
			defer follower.Close()
			require.NoError(b, follower.WaitCaughtUp(b.Context()))
			b.ResetTimer()
			replicated := rate()
			b.ReportMetric(replicated, "sends/s")
			b.ReportMetric(replicated/lone, "ratio")
		})
	}
}
