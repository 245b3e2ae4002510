package furrowtest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/topic"
)

func TestRetentionFollowsTheBubblesClock(t *testing.T) {
	// Twice, as nothing of one bubble may reach the next.
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			b := furrowtest.New(t)
			require.NoError(t, b.CreateTopic(t.Context(), "orders", topic.Config{RetentionTime: time.Hour}))
			p, err := b.NewProducer("orders", furrow.ProducerOptions{})
			require.NoError(t, err)
			c, err := b.NewConsumer("orders", 0, furrow.ConsumerOptions{})
			require.NoError(t, err)

			sent := time.Now().Add(time.Minute)
			time.AfterFunc(time.Minute, func() { assert.NoError(t, p.SendAsync(t.Context(), furrow.Message{}, nil)) })
			records := make([]furrow.Record, 1)
			_, err = c.Poll(t.Context(), records)
			require.NoError(t, err)
			assert.True(t, sent.Equal(records[0].Timestamp))

			for _, wantStart := range []int64{0, 1} {
				time.Sleep(59 * time.Minute)
				info, err := b.DescribeTopic(t.Context(), "orders")
				require.NoError(t, err)
				assert.Equal(t, wantStart, info.Partitions[0].Start)
			}
		})
	}
}
