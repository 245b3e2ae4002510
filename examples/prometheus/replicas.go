package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/furrow/furrow/cluster"
	"github.com/furrow/furrow/replication"
)

var (
	leading            = describe("leader_active", "1 until a standby's leader learns that it was replaced.")
	followerConnected  = describe("leader_follower_connected", "1 while a follower is connected to this leader.", "follower")
	followerInSync     = describe("leader_follower_in_sync", "1 while writes wait for a follower.", "follower")
	followerLag        = describe("leader_follower_lag", "Offsets that a follower has yet to acknowledge.", "follower")
	followerLagSeconds = describe("leader_follower_lag_seconds", "Time since a lagging follower was level.", "follower")

	ownConnected  = describe("follower_connected", "1 while this follower copies every partition.")
	ownPromotable = describe("follower_promotable", "1 while this follower can be promoted without loss.")
	ownLag        = describe("follower_lag", "Offsets that this follower is behind its leader, as last heard.")

	hasController = describe("cluster_has_controller", "1 while this node knows of a controller.")
	nodeLive      = describe("cluster_node_live", "1 while the controller hears from a node.", "node")
	hasLeader     = describe("partition_has_leader", "1 while a partition takes writes.", "topic", "partition")
	replicaInSync = describe("replica_in_sync", "1 while a replica is in its partition's in-sync set.", "topic", "partition", "node")
	replicaLag    = describe("replica_lag", "Offsets that a follower is behind its partition's leader.", "topic", "partition", "node")
)

func collectLeader(out chan<- prometheus.Metric, stats replication.LeaderStats) {
	truth(out, leading, stats.Err == nil)
	for _, f := range stats.Followers {
		truth(out, followerConnected, f.Connected, f.Name)
		truth(out, followerInSync, f.InSync, f.Name)
		gauge(out, followerLag, f.Lag, f.Name)
		gauge(out, followerLagSeconds, f.LagTime.Seconds(), f.Name)
	}
}

func collectFollower(out chan<- prometheus.Metric, stats replication.FollowerStats) {
	truth(out, ownConnected, stats.Connected)
	truth(out, ownPromotable, stats.Promotable)
	gauge(out, ownLag, stats.Lag)
}

func (c collector) collectCluster(ctx context.Context, out chan<- prometheus.Metric) error {
	info, err := cluster.Describe(ctx, c.broker)
	if errors.Is(err, errors.ErrUnsupported) { // the broker is not a cluster's
		return nil
	} else if err != nil {
		return err
	}
	truth(out, hasController, info.Controller >= 0)
	for _, node := range info.Nodes {
		truth(out, nodeLive, node.Live, strconv.Itoa(node.ID))
	}
	for _, p := range info.Partitions {
		partition := strconv.Itoa(p.Partition)
		truth(out, hasLeader, p.Leader >= 0, p.Topic, partition)
		for _, id := range p.Replicas {
			truth(out, replicaInSync, slices.Contains(p.InSync, id), p.Topic, partition, strconv.Itoa(id))
		}
		for id, lag := range p.Lag {
			gauge(out, replicaLag, lag, p.Topic, partition, strconv.Itoa(id))
		}
	}
	return nil
}
