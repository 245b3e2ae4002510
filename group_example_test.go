package furrow_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

// exampleQueue returns a broker whose topic "queue" holds three messages.
func exampleQueue() (b *furrow.Broker, cleanup func()) {
	b, _, cleanup = exampleOrders()
	ctx := context.Background()
	var w furrow.AtomicWrite
	for _, value := range []string{"tea", "coffee", "toast"} {
		w.Add("queue", furrow.Message{Value: []byte(value)})
	}
	if err := errors.Join(b.EnsureTopic(ctx, "queue", topic.Config{}), b.EnsureTopic(ctx, "loud", topic.Config{})); err != nil {
		log.Fatal(err)
	}
	if _, err := b.WriteAtomic(ctx, &w); err != nil {
		log.Fatal(err)
	}
	return b, cleanup
}

func ExampleBroker_Consume() {
	b, cleanup := exampleQueue()
	defer cleanup()

	// Each run stops after one message, and the next goes on from there.
	for range 2 {
		ctx, stop := context.WithCancel(context.Background())
		err := b.Consume(ctx, furrow.GroupOptions{Group: "kitchen", Topics: []string{"queue"}},
			func(_ context.Context, r furrow.Record) error {
				fmt.Println(r.Offset, string(r.Value))
				stop()
				return nil
			})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// 0 tea
	// 1 coffee
}

func ExampleMember() {
	b, cleanup := exampleQueue()
	defer cleanup()
	ctx := context.Background()

	m, err := b.JoinGroup(ctx, furrow.GroupOptions{Group: "kitchen", Topics: []string{"queue"}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	n, err := m.Poll(ctx, make([]furrow.Record, 2))
	if err != nil {
		log.Fatal(err)
	}
	if err := m.Commit(ctx); err != nil {
		log.Fatal(err)
	}
	d, err := b.DescribeGroup(ctx, "kitchen")
	fmt.Println(n, "handled,", d.Lag(), "left", err)
	// Output: 2 handled, 1 left <nil>
}

func ExampleBroker_Transform() {
	b, cleanup := exampleQueue()
	defer cleanup()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := b.Transform(ctx, furrow.GroupOptions{Group: "shouter", Topics: []string{"queue"}},
		func(_ context.Context, r furrow.Record, out *furrow.AtomicWrite) error {
			out.Add("loud", furrow.Message{Value: bytes.ToUpper(r.Value)})
			if r.Offset == 2 {
				stop()
			}
			return nil
		})
	if err != nil {
		log.Fatal(err)
	}
	info, err := b.DescribeTopic(context.Background(), "loud")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.Partitions[0].End, "messages, each once")
	// Output: 3 messages, each once
}
