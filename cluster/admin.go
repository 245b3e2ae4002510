package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/internal/brokers"
	"github.com/furrow/furrow/internal/kafkaclient"
	"github.com/furrow/furrow/internal/kafkaserver"
	"github.com/furrow/furrow/internal/metadata"
	"github.com/furrow/furrow/internal/node"
)

// Info is a cluster as one of its nodes sees it.
type Info struct {
	// Cluster is the id that the cluster drew when it was founded.
	Cluster string `json:"cluster"`
	// Controller is a node id, or -1 while none is known. The rest may then be
	// out of date.
	Controller int        `json:"controller"`
	Nodes      []NodeInfo `json:"nodes"`
	// Partitions are in order of topic. The leader of "__offsets" coordinates
	// all consumer groups.
	Partitions []PartitionInfo `json:"partitions"`
}

// NodeInfo is one node in an [Info].
type NodeInfo struct {
	ID          int    `json:"id"`
	PeerAddress string `json:"peerAddress"`
	// KafkaAddress is empty for a node that takes no clients.
	KafkaAddress string `json:"kafkaAddress"`
	Live         bool   `json:"live"`
	// Voter is false until a new or wiped node has caught up with the metadata.
	Voter bool `json:"voter"`
}

// PartitionInfo is one partition in an [Info].
type PartitionInfo struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	// Leader is a node id, or -1 while no live replica is sure to have every
	// committed message.
	Leader int `json:"leader"`
	// Replicas begins with the node that leads when all is well.
	Replicas []int `json:"replicas"`
	InSync   []int `json:"inSync"`
	// End is the offset after the last committed message, or -1 if the leader
	// did not answer.
	End int64 `json:"end"`
	// Lag is how many offsets each follower is behind the leader. It lacks those
	// that the leader has not heard from.
	Lag map[int]int64 `json:"lag"`
}

// Describe returns the status of the cluster behind a broker. It needs no quorum.
//
// Like the functions below, it takes a node's own broker or one from package
// remote, and gives [errors.ErrUnsupported] for any that is not a cluster's.
func Describe(ctx context.Context, broker *furrow.Broker) (Info, error) {
	answer, err := control(ctx, broker, nil)
	if err != nil {
		return Info{}, err
	}
	var info Info
	if err := json.Unmarshal(answer, &info); err != nil {
		return Info{}, err
	}
	// The nodes say 0 for none, which in package topic is an id of Kafka's.
	info.Controller = cmp.Or(info.Controller, -1)
	for i, p := range info.Partitions {
		info.Partitions[i].Leader = cmp.Or(p.Leader, -1)
	}
	return info, nil
}

// AddNode makes room for a node. Start it next, with the longer peer list; it
// then takes its share of replicas and leaders from the others.
//
// Like every change, it fails with [furrow.ErrNoQuorum] unless most nodes can be
// reached before ctx ends.
func AddNode(ctx context.Context, broker *furrow.Broker, id int, peerAddress string) error {
	_, err := control(ctx, broker, &node.Order{AddNode: &metadata.AddNode{Node: id, Address: peerAddress}})
	return err
}

// ReplaceNode gives a node that is down a new address. Start its replacement
// there, under the same id, with an empty directory or the old one. A replacement
// at the old address needs no call.
func ReplaceNode(ctx context.Context, broker *furrow.Broker, id int, peerAddress string) error {
	_, err := control(ctx, broker, &node.Order{ReplaceNode: &metadata.ReplaceNode{Node: id, Address: peerAddress}})
	return err
}

// ForceLeader gives a partition that has no leader to a live replica. Committed
// messages that the replica lacks are lost for good, and their offsets are used
// again. It is for when every complete copy is gone.
func ForceLeader(ctx context.Context, broker *furrow.Broker, topicName string, partition, id int) error {
	_, err := control(ctx, broker, &node.Order{ForceLeader: &metadata.ForceLeader{Topic: topicName, Partition: partition, Node: id}})
	return err
}

// control has the cluster carry out an order or, without one, tell its status.
func control(ctx context.Context, broker *furrow.Broker, order *node.Order) (answer []byte, err error) {
	if err := brokers.Check(broker); err != nil {
		return nil, err
	}
	switch b := brokers.Backend(broker).(type) {
	case *backend:
		if order != nil {
			return nil, b.member.Carry(ctx, *order)
		}
		return b.member.Status(ctx)
	case *kafkaclient.Backend:
		request, err := json.Marshal(order)
		if err != nil {
			return nil, err
		}
		err = b.Ask(ctx, kmsg.Envelope, func(ctx context.Context, server kmsg.Requestor) (err error) {
			answer, err = kafkaserver.Control(ctx, server, order != nil, request)
			return err
		})
		if !errors.Is(err, errors.ErrUnsupported) {
			return answer, err
		}
	}
	return nil, fmt.Errorf("%w: the broker is not a node of a Furrow cluster", errors.ErrUnsupported)
}
