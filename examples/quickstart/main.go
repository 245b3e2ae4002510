// Quickstart sends messages to a partitioned topic, closes the store, opens it
// again, and reads them back.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

const partitions = 3

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "furrow-quickstart")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	if err := write(ctx, dir, out); err != nil {
		return err
	}
	fmt.Fprintln(out, "closed and reopened")
	return read(ctx, dir, out)
}

func write(ctx context.Context, dir string, out io.Writer) (err error) {
	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()

	if err := b.EnsureTopic(ctx, "orders", topic.Config{Partitions: partitions}); err != nil {
		return err
	}
	p, err := b.NewProducer("orders", furrow.ProducerOptions{})
	if err != nil {
		return err
	}
	defer p.Close()

	// One customer's orders share a key, so they share a partition and stay in order.
	for _, order := range [][2]string{{"ada", "tea"}, {"grace", "coffee"}, {"ada", "scones"}, {"ken", "toast"}} {
		// When Send returns, the message would survive a power cut.
		pos, err := p.Send(ctx, furrow.Message{Key: []byte(order[0]), Value: []byte(order[1])})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "sent partition %d offset %d: %s ordered %s\n", pos.Partition, pos.Offset, order[0], order[1])
	}
	return nil
}

func read(ctx context.Context, dir string, out io.Writer) error {
	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return err
	}
	defer b.Close()

	for partition := range partitions {
		// Without StopAtEnd, the loop would wait for new messages until ctx ends.
		c, err := b.NewConsumer("orders", partition, furrow.ConsumerOptions{StopAtEnd: true})
		if err != nil {
			return err
		}
		defer c.Close()
		for r, err := range c.Records(ctx) {
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "read partition %d offset %d: %s ordered %s\n", r.Partition, r.Offset, r.Key, r.Value)
		}
	}
	return nil
}
