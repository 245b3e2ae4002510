package furrow_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "furrow")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	if err := b.EnsureTopic(ctx, "orders", topic.Config{Partitions: 4}); err != nil {
		log.Fatal(err)
	}

	p, err := b.NewProducer("orders", furrow.ProducerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	pos, err := p.Send(ctx, furrow.Message{Key: []byte("abc"), Value: []byte("two teas")})
	if err != nil {
		log.Fatal(err)
	}

	c, err := b.NewConsumer("orders", pos.Partition, furrow.ConsumerOptions{StopAtEnd: true})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for r, err := range c.Records(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("partition %d offset %d: %s\n", r.Partition, r.Offset, r.Value)
	}
	// Output: partition 3 offset 0: two teas
}

// exampleOrders returns a new broker with the topic "orders", of one partition,
// and a producer for it.
func exampleOrders() (b *furrow.Broker, p *furrow.Producer, cleanup func()) {
	dir, err := os.MkdirTemp("", "furrow")
	if err == nil {
		b, err = furrow.Open(dir, furrow.Options{})
	}
	if err == nil {
		err = b.CreateTopic(context.Background(), "orders", topic.Config{})
	}
	if err == nil {
		p, err = b.NewProducer("orders", furrow.ProducerOptions{})
	}
	if err != nil {
		log.Fatal(err)
	}
	return b, p, func() { _ = errors.Join(b.Close(), os.RemoveAll(dir)) }
}

func ExampleProducer_SendBatch() {
	_, p, cleanup := exampleOrders()
	defer cleanup()

	messages := []furrow.Message{{Value: []byte("tea")}, {Value: []byte("scones")}}
	positions := make([]furrow.Position, len(messages))
	if err := p.SendBatch(context.Background(), messages, positions); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", positions)
	// Output: [{Partition:0 Offset:0} {Partition:0 Offset:1}]
}

func ExampleProducer_SendAsync() {
	_, p, cleanup := exampleOrders()
	defer cleanup()
	ctx := context.Background()

	for _, order := range []string{"tea", "scones"} {
		err := p.SendAsync(ctx, furrow.Message{Value: []byte(order)}, func(pos furrow.Position, err error) {
			fmt.Println(order, pos.Offset, err)
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := p.Flush(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// tea 0 <nil>
	// scones 1 <nil>
}

// Two writers have both read an empty partition. Only one gets to append.
func ExampleProducer_SendAt() {
	_, p, cleanup := exampleOrders()
	defer cleanup()

	next := furrow.Position{Partition: 0, Offset: 0}
	for _, claim := range []string{"ada takes seat 1", "ken takes seat 1"} {
		err := p.SendAt(context.Background(), next, furrow.Message{Value: []byte(claim)})
		fmt.Println(claim, "conflict:", errors.Is(err, furrow.ErrConflict))
	}
	// Output:
	// ada takes seat 1 conflict: false
	// ken takes seat 1 conflict: true
}

// An outbox relay numbers messages by their row ids, and so can send a row
// again whenever it is unsure.
func ExampleNamedProducer() {
	b, _, cleanup := exampleOrders()
	defer cleanup()

	relay, err := b.NewNamedProducer("orders", "outbox-relay", furrow.ProducerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer relay.Close()
	for _, rowID := range []int64{101, 105, 105, 106} {
		pos, err := relay.Send(context.Background(), rowID, furrow.Message{Value: []byte("a row")})
		switch {
		case errors.Is(err, furrow.ErrDuplicate):
			fmt.Println("row", rowID, "was stored before")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println("row", rowID, "is at offset", pos.Offset)
		}
	}
	// Output:
	// row 101 is at offset 0
	// row 105 is at offset 1
	// row 105 was stored before
	// row 106 is at offset 2
}

// The last two messages, in one call.
func ExampleConsumer_Poll() {
	b, p, cleanup := exampleOrders()
	defer cleanup()
	ctx := context.Background()
	if err := p.SendBatch(ctx, []furrow.Message{{Value: []byte("a")}, {Value: []byte("b")}, {Value: []byte("c")}}, nil); err != nil {
		log.Fatal(err)
	}

	c, err := b.NewConsumer("orders", 0, furrow.ConsumerOptions{From: furrow.Latest()})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	if err := c.Rewind(ctx, 2); err != nil {
		log.Fatal(err)
	}
	records := make([]furrow.Record, 100)
	n, err := c.Poll(ctx, records)
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range records[:n] {
		fmt.Println(r.Offset, string(r.Value))
	}
	// Output:
	// 1 b
	// 2 c
}
