package node

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/furrow/furrow/internal/consensus"
	"github.com/furrow/furrow/internal/metadata"
	"github.com/furrow/furrow/internal/mirror"
)

// status is the wire form of cluster.Info, which documents the fields.
type status struct {
	Cluster    string            `json:"cluster"`
	Controller int               `json:"controller"`
	Nodes      []nodeStatus      `json:"nodes"`
	Partitions []partitionStatus `json:"partitions"`
}

type nodeStatus struct {
	ID           int    `json:"id"`
	PeerAddress  string `json:"peerAddress"`
	KafkaAddress string `json:"kafkaAddress"`
	Live         bool   `json:"live"`
	Voter        bool   `json:"voter"`
}

type partitionStatus struct {
	Topic     string        `json:"topic"`
	Partition int           `json:"partition"`
	Leader    int           `json:"leader"`
	Replicas  []int         `json:"replicas"`
	InSync    []int         `json:"inSync"`
	End       int64         `json:"end"`
	Lag       map[int]int64 `json:"lag"`
}

// progress is how far a partition and its followers are, as its leader sees it.
type progress struct {
	metadata.Ref
	Epoch         int32         `json:"epoch"`
	HighWatermark int64         `json:"highWatermark"`
	Lag           map[int]int64 `json:"lag,omitempty"`
}

// View returns what the node knows of the cluster, or nil if it has never joined.
func (n *Node) View() *consensus.View { return n.view.Load() }

func (n *Node) awaitView(ctx context.Context) (*consensus.View, error) {
	err := n.awaitCluster(ctx, func() bool { return n.View() != nil && n.Err() == nil })
	return n.View(), err
}

// Status returns the cluster's status as JSON. It needs no quorum, and leaves
// open what leaders do not tell it in time.
func (n *Node) Status(ctx context.Context) ([]byte, error) {
	if _, err := n.awaitView(ctx); err != nil {
		return nil, err
	}
	reports, view := n.gatherProgress(ctx), n.View()
	status := status{Cluster: view.Cluster, Controller: view.NodeOf(view.Controller)}
	for _, id := range view.NodeIDs() {
		node := view.Nodes[id]
		status.Nodes = append(status.Nodes, nodeStatus{id, node.PeerAddress, node.ClientAddress, node.Live, slices.Contains(view.Voters, node.Incarnation)})
	}
	for _, name := range view.TopicNames() {
		for index, p := range view.Topics[name].Partitions {
			partition := partitionStatus{
				Topic: name, Partition: index, Leader: p.Leader,
				Replicas: p.Replicas, InSync: append([]int{}, p.InSync...), End: -1, Lag: map[int]int64{},
			}
			if report, known := reports[metadata.Ref{Topic: name, TopicID: view.Topics[name].ID, Partition: index}]; known && report.Epoch == p.Epoch {
				partition.End = report.HighWatermark
				maps.Copy(partition.Lag, report.Lag)
			}
			status.Partitions = append(status.Partitions, partition)
		}
	}
	return json.Marshal(status)
}

func (n *Node) gatherProgress(ctx context.Context) map[metadata.Ref]progress {
	ctx, cancel := context.WithTimeout(ctx, n.config.FailureTimeout)
	defer cancel()
	var mutex sync.Mutex
	all := map[metadata.Ref]progress{}
	n.eachLiveNode(func(id int, node metadata.Node) {
		var led []progress
		if id == n.config.ID {
			led = n.progress()
		} else if answer, err := n.call(ctx, node.PeerAddress, request{Call: callProgress}); err != nil || json.Unmarshal(answer, &led) != nil {
			return
		}
		mutex.Lock()
		defer mutex.Unlock()
		for _, p := range led {
			if p.Epoch > all[p.Ref].Epoch {
				all[p.Ref] = p
			}
		}
	})
	return all
}

func (n *Node) progress() []progress {
	s := n.session.Load()
	if s == nil {
		return nil
	}
	lags := map[metadata.Ref]map[int]int64{}
	s.engine.Progress(func(follower mirror.Progress) {
		ref := metadata.Ref{Topic: follower.Topic.Name(), TopicID: follower.Topic.ID(), Partition: follower.Partition}
		if lags[ref] == nil {
			lags[ref] = map[int]int64{}
		}
		if follower.End >= 0 {
			lags[ref][int(follower.Node)] = follower.Lag
		}
	})
	var led []progress
	for _, t := range n.store.Topics() {
		for index, p := range t.Partitions() {
			if role := p.Role(); role.Leads {
				ref := metadata.Ref{Topic: t.Name(), TopicID: t.ID(), Partition: index}
				led = append(led, progress{ref, role.Epoch, p.HighWatermark(), lags[ref]})
			}
		}
	}
	return led
}
