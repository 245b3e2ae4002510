package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/cluster"
)

const clusterNodes = 3

// replicated is a cluster in this process, whose nodes talk over loopback. Like JetStream's, its writers are at the leader.
var replicated = contender{name: "furrow", role: roleFurrow, open: func(dir string, w workload) (store, error) {
	s := &clusterStore{furrowStore: furrowStore{workload: w, prepared: true}}
	if err := s.start(dir); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}}

type clusterStore struct {
	furrowStore
	nodes []*cluster.Node
}

func (s *clusterStore) start(dir string) error {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	addresses, err := freeAddresses(clusterNodes)
	if err != nil {
		return err
	}
	peers := map[int]string{}
	for i, address := range addresses {
		peers[i+1] = address.String()
	}
	for id := 1; id <= clusterNodes; id++ {
		node, err := cluster.Start(ctx, filepath.Join(dir, strconv.Itoa(id)), cluster.Options{NodeID: id, Peers: peers})
		if err != nil {
			return err
		}
		s.nodes = append(s.nodes, node)
	}
	for _, node := range s.nodes {
		if err := node.WaitReady(ctx); err != nil {
			return err
		}
	}
	config := s.topicConfig()
	config.Replicas = clusterNodes
	if err := s.nodes[0].Broker().EnsureTopic(ctx, topicName, config); err != nil {
		return err
	}
	leaders, err := awaitInSync(s.nodes[0].Broker())
	if err != nil {
		return err
	}
	s.broker = s.nodes[leaders[0]-1].Broker()
	return s.broker.EnsureTopic(ctx, topicName, config) // returns once the leader knows it too
}

// awaitInSync waits until every partition has a leader and all its replicas, and gives the leaders.
func awaitInSync(broker *furrow.Broker) (leaders []int, err error) {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	var cause error
	err = eventually("every replica to be in sync", func() bool {
		info, err := broker.DescribeTopic(ctx, topicName)
		leaders, cause = leaders[:0], err
		for _, partition := range info.Partitions {
			if partition.Leader > 0 && len(partition.InSync) == clusterNodes {
				leaders = append(leaders, partition.Leader)
			}
		}
		return err == nil && len(leaders) == len(info.Partitions)
	})
	if err != nil && cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return leaders, err
}

func (s *clusterStore) close() (err error) {
	for _, node := range s.nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}
