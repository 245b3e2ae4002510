package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/cluster"
	"github.com/furrow/furrow/kafka"
	"github.com/furrow/furrow/remote"
	"github.com/furrow/furrow/topic"
)

// nodePlan is what a child process needs to be a node.
type nodePlan struct {
	Dir, KafkaAddress string
	ID                int
	Peers             map[int]string
}

// serveNode runs a node on default settings, and stops it cleanly when standard input ends.
func serveNode(encodedPlan string) error {
	var plan nodePlan
	if err := json.Unmarshal([]byte(encodedPlan), &plan); err != nil {
		return err
	}
	node, err := cluster.Start(context.Background(), plan.Dir,
		cluster.Options{NodeID: plan.ID, Peers: plan.Peers, Kafka: &kafka.Options{Address: plan.KafkaAddress}})
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, node.Close())
}

// A processCluster is three nodes, each a child process.
type processCluster struct {
	plans   []nodePlan
	running [clusterNodes]*child
}

func (c *processCluster) start(i int) error {
	plan, err := json.Marshal(c.plans[i])
	if err == nil {
		c.running[i], err = startChild("node", string(plan))
	}
	return err
}

func (c *processCluster) end(i int, how func(*child) error) error {
	process := c.running[i]
	if c.running[i] = nil; process == nil {
		return nil
	}
	return how(process)
}

func failover(_ *options, dir string) (findings []finding, err error) {
	for _, partitions := range []int{3, 1000} {
		killed, stopped, err := failoverPauses(filepath.Join(dir, strconv.Itoa(partitions)), partitions)
		if err != nil {
			return nil, fmt.Errorf("%d partitions: %w", partitions, err)
		}
		what := fmt.Sprintf("longest pause in writes to %d partitions, ", partitions)
		findings = append(findings,
			finding{what + "kill -9", shortDuration(killed), "under 3 s", killed < 3*time.Second},
			finding{what + "clean stop", shortDuration(stopped), "under 0.5 s", stopped < time.Second/2})
	}
	return findings, nil
}

// failoverPauses ends each node in turn while it leads partitions, once in each way, and brings it back.
func failoverPauses(dir string, partitions int) (killed, stopped time.Duration, err error) {
	addresses, err := freeAddresses(2 * clusterNodes)
	if err != nil {
		return 0, 0, err
	}
	var nodes processCluster
	var seeds []string
	peers := map[int]string{}
	for i := range clusterNodes {
		peers[i+1], seeds = addresses[i].String(), append(seeds, addresses[clusterNodes+i].String())
		nodes.plans = append(nodes.plans, nodePlan{filepath.Join(dir, strconv.Itoa(i+1)), seeds[i], i + 1, peers})
	}
	for i := range clusterNodes {
		if err := nodes.start(i); err != nil {
			return 0, 0, err
		}
		defer func() { err = errors.Join(err, nodes.end(i, (*child).kill)) }()
	}
	writer, err := dialRoundWriter(seeds, partitions)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, writer.close()) }()

	for _, way := range []struct {
		how     func(*child) error
		longest *time.Duration
	}{{(*child).kill, &killed}, {(*child).stop, &stopped}} {
		for i := range clusterNodes {
			if err := writer.awaitLeader(i + 1); err != nil {
				return 0, 0, err
			}
			pause, err := writer.longestRound(func() error { return nodes.end(i, way.how) })
			if err != nil {
				return 0, 0, err
			}
			*way.longest = max(*way.longest, pause)
			if err := nodes.start(i); err != nil {
				return 0, 0, err
			}
		}
	}
	return killed, stopped, writer.check()
}

// A roundWriter sends one message to every partition at a time, so a round lasts as long as the slowest partition.
type roundWriter struct {
	furrowStore
	producer *furrow.Producer
	sent     digest
	rounds   int64
}

func dialRoundWriter(seeds []string, partitions int) (w *roundWriter, err error) {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	w = &roundWriter{furrowStore: furrowStore{workload: concurrent(partitions)}}
	if waitErr := eventually("a node to listen", func() bool {
		w.broker, err = remote.Dial(ctx, seeds, remote.Options{})
		return err == nil
	}); waitErr != nil {
		return nil, errors.Join(waitErr, err)
	}
	config := topic.Config{Partitions: partitions, Replicas: clusterNodes}
	_ = eventually("the cluster to form", func() bool { // err has the cause
		err = w.broker.EnsureTopic(ctx, topicName, config)
		return err == nil
	})
	if err == nil {
		w.producer, err = w.broker.NewProducer(topicName, furrow.ProducerOptions{Partitioner: inTurn()})
	}
	if err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *roundWriter) awaitLeader(id int) (err error) {
	waitErr := eventually(fmt.Sprint("node ", id, " to lead"), func() bool {
		var leaders []int
		leaders, err = awaitInSync(w.broker)
		return err != nil || slices.Contains(leaders, id)
	})
	return errors.Join(waitErr, err)
}

func (w *roundWriter) sendRound() error {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	messages := make([]furrow.Message, w.partitions)
	for partition := range messages {
		messages[partition].Value = w.data.value(w.rounds)
		w.sent.add(partition, messages[partition].Value)
	}
	w.rounds++
	return w.producer.SendBatch(ctx, messages, nil)
}

// longestRound sends from before event until a round that began after it has been acknowledged.
func (w *roundWriter) longestRound(event func() error) (longest time.Duration, err error) {
	if err := w.sendRound(); err != nil {
		return 0, err
	}
	var over atomic.Bool
	var happening errgroup.Group
	happening.Go(func() error {
		defer over.Store(true)
		return event()
	})
	for last := false; !last && err == nil; {
		last = over.Load()
		start := time.Now()
		err = w.sendRound()
		longest = max(longest, time.Since(start))
	}
	return longest, errors.Join(err, happening.Wait())
}

// check finds every acknowledged message, once.
func (w *roundWriter) check() error {
	if _, err := awaitInSync(w.broker); err != nil {
		return err
	}
	var got digest
	if err := w.scan(got.add); err != nil {
		return err
	}
	return got.mustBe(w.sent)
}
