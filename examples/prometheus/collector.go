package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/replication"
)

// scrapeTimeout bounds the calls that a remote or clustered broker makes over the network.
const scrapeTimeout = 5 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("furrow_"+name, help, labels, nil)
}

var (
	healthy          = describe("healthy", "1 while the broker reports nothing wrong.")
	size             = describe("size_bytes", "Size of the stored messages in all topics.")
	quota            = describe("quota_bytes", "The store's quota, or 0.")
	quotaUsed        = describe("quota_used_bytes", "Upper bound on what counts against the quota.")
	appendedMessages = describe("appended_messages_total", "Messages stored, groups' offsets included.")
	appendedBytes    = describe("appended_bytes_total", "Bytes stored, after compression.")
	checkpoints      = describe("checkpoints_total", "Times that the journal was emptied into the segments.")
	syncs            = describe("sync_seconds", "Syncs that durable writes have waited for.")
	longestSync      = describe("sync_max_seconds", "The longest sync since the store was opened.")
	partitionSize    = describe("partition_size_bytes", "Size of a partition's messages.", "topic", "partition")
	partitionStart   = describe("partition_start_offset", "A partition's oldest offset.", "topic", "partition")
	partitionEnd     = describe("partition_end_offset", "The offset after a partition's last message.", "topic", "partition")
	groupMembers     = describe("group_members", "Members of a consumer group.", "group")
	groupLag         = describe("group_lag", "Offsets that a group has yet to commit.", "group", "topic", "partition")
)

// collector asks the broker at each scrape, so it keeps no state, and a deleted
// topic or group leaves no stale series.
type collector struct {
	broker *furrow.Broker
	// On a standby pair, one of these is the broker's role. A cluster needs neither.
	leader   *replication.Leader
	follower *replication.Follower
}

// Describe sends nothing, which Prometheus allows a collector whose metrics vary.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	c.collectStore(out)
	if c.leader != nil {
		collectLeader(out, c.leader.Stats())
	}
	if c.follower != nil {
		collectFollower(out, c.follower.Stats())
	}
	if err := c.collectCluster(ctx, out); err != nil {
		out <- prometheus.NewInvalidMetric(nodeLive, err)
	}
	if err := c.collectTopics(ctx, out); err != nil {
		out <- prometheus.NewInvalidMetric(partitionSize, err)
	}
	if err := c.collectGroups(ctx, out); err != nil {
		out <- prometheus.NewInvalidMetric(groupLag, err)
	}
}

// gauge leaves out a negative value, which is the broker's way to say "not known".
func gauge[T int | int64 | float64](out chan<- prometheus.Metric, d *prometheus.Desc, value T, labels ...string) {
	if value < 0 {
		return
	}
	metric, err := prometheus.NewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(d, err)
	}
	out <- metric
}

func truth(out chan<- prometheus.Metric, d *prometheus.Desc, holds bool, labels ...string) {
	value := 0
	if holds {
		value = 1
	}
	gauge(out, d, value, labels...)
}

func (c collector) collectStore(out chan<- prometheus.Metric) {
	truth(out, healthy, c.broker.Health() == nil)
	stats := c.broker.Stats()
	gauge(out, size, stats.SizeBytes)
	gauge(out, quota, stats.QuotaBytes)
	gauge(out, quotaUsed, stats.QuotaUsedBytes)
	out <- prometheus.MustNewConstMetric(appendedMessages, prometheus.CounterValue, float64(stats.AppendedMessages))
	out <- prometheus.MustNewConstMetric(appendedBytes, prometheus.CounterValue, float64(stats.AppendedBytes))
	out <- prometheus.MustNewConstMetric(checkpoints, prometheus.CounterValue, float64(stats.Checkpoints))
	out <- prometheus.MustNewConstSummary(syncs, uint64(stats.Syncs), stats.SyncTime.Seconds(), nil)
	gauge(out, longestSync, stats.MaxSyncTime.Seconds())
}

func (c collector) collectTopics(ctx context.Context, out chan<- prometheus.Metric) error {
	names, failures := c.broker.Topics(ctx)
	for _, name := range names {
		info, err := c.broker.DescribeTopic(ctx, name)
		if !errors.Is(err, furrow.ErrUnknownTopic) { // deleted since the listing
			failures = errors.Join(failures, err)
		}
		for i, p := range info.Partitions {
			gauge(out, partitionSize, p.SizeBytes, name, strconv.Itoa(i))
			gauge(out, partitionStart, p.Start, name, strconv.Itoa(i))
			gauge(out, partitionEnd, p.End, name, strconv.Itoa(i))
		}
	}
	return failures
}

func (c collector) collectGroups(ctx context.Context, out chan<- prometheus.Metric) error {
	groups, failures := c.broker.Groups(ctx)
	for _, g := range groups {
		gauge(out, groupMembers, g.Members, g.Name)
		description, err := c.broker.DescribeGroup(ctx, g.Name)
		if !errors.Is(err, furrow.ErrUnknownGroup) { // deleted since the listing
			failures = errors.Join(failures, err)
		}
		for _, p := range description.Partitions {
			gauge(out, groupLag, p.Lag, g.Name, p.Topic, strconv.Itoa(p.Partition))
		}
	}
	return failures
}
