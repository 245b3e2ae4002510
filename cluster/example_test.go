package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/cluster"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

// Three nodes in one process. A real service starts one, with its own id, and
// uses [replication.TCP].
func Example() {
	ctx := context.Background()
	peers := map[int]string{1: "a:7000", 2: "b:7000", 3: "c:7000"}
	network := new(replication.Memory)
	nodes := map[int]*cluster.Node{}
	for id := range peers {
		dir, err := os.MkdirTemp("", "node")
		if err != nil {
			log.Fatal(err)
		}
		defer os.RemoveAll(dir)
		if nodes[id], err = cluster.Start(ctx, dir, cluster.Options{NodeID: id, Peers: peers, Transport: network}); err != nil {
			log.Fatal(err)
		}
		defer nodes[id].Close()
	}

	broker := nodes[1].Broker()
	if err := broker.EnsureTopic(ctx, "orders", topic.Config{}); err != nil {
		log.Fatal(err)
	}
	producer, err := broker.NewProducer("orders", furrow.ProducerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := producer.Send(ctx, furrow.Message{Value: []byte("tea")}); err != nil {
		log.Fatal(err)
	}

	status, err := cluster.Describe(ctx, broker)
	if err != nil {
		log.Fatal(err)
	}
	orders := status.Partitions[1] // after the groups' offsets
	fmt.Println(orders.Topic, "ends at", orders.End, "on nodes", orders.InSync)
	// Output: orders ends at 1 on nodes [1 2 3]
}
