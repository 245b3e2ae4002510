package furrow_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

func TestLoneStoreRefusesToPromiseReplicas(t *testing.T) {
	b, ctx := openDir(t, t.TempDir(), furrow.Options{}), t.Context()
	require.NoError(t, b.CreateTopic(ctx, "one", topic.Config{Replicas: 1}))
	_, importErr := b.Import(ctx, "three", []string{t.TempDir()}, furrow.ImportOptions{Config: topic.Config{Replicas: 3}})
	for _, err := range []error{
		b.CreateTopic(ctx, "three", topic.Config{Replicas: 3}),
		b.EnsureTopic(ctx, "three", topic.Config{Replicas: 3}),
		b.AlterTopic(ctx, "one", func(c *topic.Config) { c.Replicas = 3 }),
		importErr,
	} {
		require.ErrorIs(t, err, furrow.ErrNotEnoughReplicas)
		require.ErrorContains(t, err, "3 replicas")
	}
	names, err := b.Topics(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"one"}, names)
}

func TestAlterReturnsAZeroSyncModeToItsDefault(t *testing.T) {
	b, ctx := openDir(t, t.TempDir(), furrow.Options{}), t.Context()
	require.NoError(t, b.CreateTopic(ctx, "t", topic.Config{Sync: topic.SyncNever}))
	require.NoError(t, b.AlterTopic(ctx, "t", func(c *topic.Config) { c.Sync = topic.SyncDefault }))
	info, err := b.DescribeTopic(ctx, "t")
	require.NoError(t, err)
	require.Equal(t, topic.SyncAlways, info.Config.Sync)
}
