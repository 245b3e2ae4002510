package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/topic"
)

func scrape(t *testing.T, handler http.Handler) string {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	return response.Body.String()
}

func TestMetricsFollowTheBroker(t *testing.T) {
	ctx, b := t.Context(), furrowtest.New(t)
	handler := metrics(collector{broker: b})
	require.NoError(t, b.CreateTopic(ctx, "orders", topic.Config{Partitions: 2}))
	p, err := b.NewProducer("orders", furrow.ProducerOptions{Partitioner: topic.Fixed(1)})
	require.NoError(t, err)
	require.NoError(t, p.SendBatch(ctx, make([]furrow.Message, 5), nil))
	_, err = b.ResetGroup(ctx, `night "shift"`, furrow.ResetOptions{To: furrow.AtOffset(2), Topics: []string{"orders"}, Partitions: []int{1}})
	require.NoError(t, err)
	info, err := b.DescribeTopic(ctx, "orders")
	require.NoError(t, err)

	assert.Subset(t, strings.Split(scrape(t, handler), "\n"), []string{
		`furrow_healthy 1`,
		`furrow_appended_messages_total 6`, // one is the group's offset
		fmt.Sprint(`furrow_sync_seconds_count `, b.Stats().Syncs),
		`furrow_partition_size_bytes{partition="0",topic="orders"} 0`,
		fmt.Sprint(`furrow_partition_size_bytes{partition="1",topic="orders"} `, info.Partitions[1].SizeBytes),
		`furrow_partition_end_offset{partition="1",topic="orders"} 5`,
		`furrow_group_lag{group="night \"shift\"",partition="1",topic="orders"} 3`,
	})

	require.NoError(t, b.DeleteTopic(ctx, "orders"))
	assert.NotContains(t, scrape(t, handler), `topic="orders"`)

	require.NoError(t, b.Close())
	assert.Contains(t, scrape(t, handler), "\nfurrow_healthy 0\n")
}
