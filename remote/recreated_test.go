package remote_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/remote"
	"github.com/furrow/furrow/topic"
)

// recreate replaces "orders" behind the remote broker's back.
func (p pair) recreate(t *testing.T, values ...string) {
	t.Helper()
	require.NoError(t, p.local.DeleteTopic(t.Context(), "orders"))
	require.NoError(t, p.local.CreateTopic(t.Context(), "orders", topic.Config{}))
	producer, err := p.local.NewProducer("orders", furrow.ProducerOptions{})
	require.NoError(t, err)
	for _, value := range values {
		_, err := producer.Send(t.Context(), furrow.Message{Value: []byte(value)})
		require.NoError(t, err)
	}
	require.NoError(t, producer.Close())
}

func TestAProducerNeverReachesALaterTopicOfItsName(t *testing.T) {
	for name, earlier := range map[string][]string{"unused": nil, "used": {"old"}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, topic.Config{}, remote.Options{})
			for _, value := range earlier {
				require.NoError(t, p.send(t, value))
			}
			p.recreate(t)
			err := p.send(t, "stray")
			assert.ErrorIs(t, err, furrow.ErrUnknownTopic)
			assert.ErrorIs(t, err, furrow.ErrNotStored)
			assert.Empty(t, readAll(t, p.local))
		})
	}
}

func TestAConsumerNeverReachesALaterTopicOfItsName(t *testing.T) {
	for name, polls := range map[string]int{"unused": 0, "used": 1} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, topic.Config{}, remote.Options{})
			require.NoError(t, p.send(t, "old"))
			c, err := p.remote.NewConsumer("orders", 0, furrow.ConsumerOptions{})
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			for range polls {
				_, err = c.Poll(ctx, make([]furrow.Record, 1))
				require.NoError(t, err)
			}
			p.recreate(t, "a", "b")
			_, err = c.Poll(ctx, make([]furrow.Record, 1))
			assert.ErrorIs(t, err, furrow.ErrUnknownTopic)
		})
	}
}

func TestAMemberCarriesNoPositionIntoALaterTopicOfItsName(t *testing.T) {
	p := newPair(t, topic.Config{}, remote.Options{})
	m := join(t, p.remote)
	require.NoError(t, p.send(t, "old"))
	next(t, m)
	p.recreate(t, "a", "b")
	require.ErrorIs(t, m.Commit(t.Context()), furrow.ErrFenced)
	assert.Equal(t, "a", string(next(t, m).Value))
}
