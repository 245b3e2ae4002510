package main

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/cluster"
	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

const billingLag = `furrow_group_lag{group="billing",partition="0",topic="orders"} 3`

func send(t *testing.T, b *furrow.Broker, count int, acks furrow.Acks) {
	p, err := b.NewProducer("orders", furrow.ProducerOptions{Acks: acks})
	require.NoError(t, err)
	require.NoError(t, p.SendBatch(t.Context(), make([]furrow.Message, count), nil))
	require.NoError(t, p.Close())
}

func leaveBillingBehind(t *testing.T, b *furrow.Broker) {
	require.NoError(t, b.CreateTopic(t.Context(), "orders", topic.Config{}))
	send(t, b, 5, furrow.AcksAll)
	_, err := b.ResetGroup(t.Context(), "billing", furrow.ResetOptions{To: furrow.AtOffset(2), Topics: []string{"orders"}})
	require.NoError(t, err)
}

// shows waits on the fake clock for the replicas to settle.
func shows(t *testing.T, handler http.Handler, lines ...string) {
	t.Helper()
	time.Sleep(10 * time.Second)
	assert.Subset(t, strings.Split(scrape(t, handler), "\n"), lines)
}

func TestMetricsOfAStandbyPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		primary, spare, network := furrowtest.New(t), furrowtest.New(t), new(replication.Memory)
		leader, err := replication.Lead(primary, replication.LeaderOptions{Address: "primary", Transport: network})
		require.NoError(t, err)
		follower, err := replication.Follow(spare, replication.FollowerOptions{Name: "spare", LeaderAddress: "primary", Transport: network})
		require.NoError(t, err)
		require.NoError(t, follower.WaitCaughtUp(t.Context()))
		onLeader, onFollower := metrics(collector{broker: primary, leader: leader}), metrics(collector{broker: spare, follower: follower})

		leaveBillingBehind(t, primary)
		shows(t, onLeader, billingLag, `furrow_leader_active 1`,
			`furrow_leader_follower_in_sync{follower="spare"} 1`, `furrow_leader_follower_lag{follower="spare"} 0`)
		shows(t, onFollower, billingLag, `furrow_follower_connected 1`, `furrow_follower_promotable 1`, `furrow_follower_lag 0`)

		require.NoError(t, follower.Close())
		send(t, primary, 4, furrow.AcksLeader)
		shows(t, onLeader, `furrow_leader_follower_connected{follower="spare"} 0`, `furrow_leader_follower_lag{follower="spare"} 4`)
	})
}

func TestMetricsOfAClusterNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peers, network := map[int]string{1: "a:7000", 2: "b:7000", 3: "c:7000"}, new(replication.Memory)
		nodes := map[int]*cluster.Node{}
		for id := range peers {
			node, err := cluster.Start(t.Context(), t.TempDir(), cluster.Options{NodeID: id, Peers: peers, Transport: network})
			require.NoError(t, err)
			defer node.Close()
			nodes[id] = node
		}
		b := nodes[1].Broker()
		handler := metrics(collector{broker: b})
		leaveBillingBehind(t, b)
		shows(t, handler, billingLag, `furrow_healthy 1`, `furrow_appended_messages_total 6`, `furrow_cluster_has_controller 1`,
			`furrow_replica_in_sync{node="3",partition="0",topic="orders"} 1`)
		assert.Regexp(t, `furrow_replica_lag{node="\d",partition="0",topic="orders"} 0`, scrape(t, handler))

		require.NoError(t, nodes[3].Close())
		shows(t, handler, billingLag, `furrow_cluster_node_live{node="3"} 0`, `furrow_partition_has_leader{partition="0",topic="orders"} 1`,
			`furrow_replica_in_sync{node="3",partition="0",topic="orders"} 0`)

		require.NoError(t, nodes[2].Close())
		shows(t, handler, `furrow_healthy 0`, `furrow_cluster_has_controller 0`)
	})
}
