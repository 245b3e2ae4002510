// Standby sends orders to a leader, replicates them over TCP, stops the leader,
// and reads them from the promoted follower.
//
//	go run ./examples/standby [LEADER_DIR FOLLOWER_DIR]
//
// Without arguments it uses temporary directories. Given ones are left as two
// lone stores, to be looked at with the furrow command. FOLLOWER_DIR must hold
// no topics.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/replication"
	"github.com/furrow/furrow/topic"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dirs []string, out io.Writer) (err error) {
	if len(dirs) == 0 {
		parent, err := os.MkdirTemp("", "furrow-standby")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(parent) }()
		dirs = []string{filepath.Join(parent, "leader"), filepath.Join(parent, "follower")}
	}
	if len(dirs) != 2 {
		return errors.New("usage: standby [LEADER_DIR FOLLOWER_DIR]")
	}
	primary, err := furrow.Open(dirs[0], furrow.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, primary.Close()) }()
	spare, err := furrow.Open(dirs[1], furrow.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, spare.Close()) }()

	// On the first machine.
	leader, err := replication.Lead(primary, replication.LeaderOptions{Name: "primary", Address: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	// A service would stay replicated. Detach makes it a lone store again.
	defer func() { err = errors.Join(err, leader.Close(), replication.Detach(primary)) }()

	// On the second.
	follower, err := replication.Follow(spare, replication.FollowerOptions{Name: "spare", LeaderAddress: leader.Address()})
	if err != nil {
		return err
	}
	if err := follower.WaitCaughtUp(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "the follower is in sync")

	if err := send(ctx, primary, out); err != nil {
		return err
	}
	if err := leader.Close(); err != nil {
		return err
	}
	fmt.Fprintln(out, "stopped the leader")

	promoted, err := follower.Promote(replication.PromoteOptions{Leader: replication.LeaderOptions{Name: "spare", Address: "127.0.0.1:0"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, promoted.Close(), replication.Detach(spare)) }()
	fmt.Fprintln(out, "promoted the follower")
	return read(ctx, spare, out)
}

func send(ctx context.Context, b *furrow.Broker, out io.Writer) (err error) {
	if err := b.EnsureTopic(ctx, "orders", topic.Config{}); err != nil {
		return err
	}
	// By default a send returns once the follower has the message too.
	p, err := b.NewProducer("orders", furrow.ProducerOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	for _, order := range [][2]string{{"ada", "tea"}, {"grace", "coffee"}, {"ken", "toast"}} {
		at, err := p.Send(ctx, furrow.Message{Key: []byte(order[0]), Value: []byte(order[1])})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "sent partition %d offset %d: %s ordered %s\n", at.Partition, at.Offset, order[0], order[1])
	}
	return nil
}

func read(ctx context.Context, b *furrow.Broker, out io.Writer) error {
	info, err := b.DescribeTopic(ctx, "orders")
	if err != nil {
		return err
	}
	for partition := range info.Partitions {
		c, err := b.NewConsumer("orders", partition, furrow.ConsumerOptions{StopAtEnd: true})
		if err != nil {
			return err
		}
		for r, err := range c.Records(ctx) {
			if err != nil {
				return errors.Join(err, c.Close())
			}
			fmt.Fprintf(out, "read partition %d offset %d: %s ordered %s\n", r.Partition, r.Offset, r.Key, r.Value)
		}
		if err := c.Close(); err != nil {
			return err
		}
	}
	return nil
}
