package replication_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A follower takes over from its leader. On two machines, the transport would
// be a [replication.TCP] with TLS.
func Example() {
	ctx, network := context.Background(), new(replication.Memory)
	dir, err := os.MkdirTemp("", "furrow")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	primary, err := furrow.Open(filepath.Join(dir, "primary"), furrow.Options{})
	check(err)
	_, err = replication.Lead(primary, replication.LeaderOptions{Address: "primary", Transport: network})
	check(err)
	check(primary.EnsureTopic(ctx, "orders", topic.Config{}))

	spare, err := furrow.Open(filepath.Join(dir, "spare"), furrow.Options{})
	check(err)
	defer spare.Close()
	follower, err := replication.Follow(spare, replication.FollowerOptions{LeaderAddress: "primary", Transport: network})
	check(err)
	check(follower.WaitCaughtUp(ctx))

	send := func(b *furrow.Broker) {
		p, err := b.NewProducer("orders", furrow.ProducerOptions{})
		check(err)
		defer p.Close()
		at, err := p.Send(ctx, furrow.Message{Value: []byte("tea")})
		if refusal, ok := errors.AsType[*furrow.NotLeaderError](err); ok {
			fmt.Println("write to", refusal.Leader)
			return
		}
		check(err)
		fmt.Println("offset", at.Offset)
	}
	send(primary)
	send(spare)

	check(primary.Close())
	leader, err := follower.Promote(replication.PromoteOptions{Leader: replication.LeaderOptions{Address: "spare", Transport: network}})
	check(err)
	defer leader.Close()
	send(spare)
	// Output:
	// offset 0
	// write to primary
	// offset 1
}
