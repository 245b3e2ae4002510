package remote_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/kafka"
	"github.com/furrow/furrow/remote"
	"github.com/furrow/furrow/topic"
)

func ExampleDial() {
	address, stop := exampleServer()
	defer stop()
	ctx := context.Background()

	b, err := remote.Dial(ctx, []string{address}, remote.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	// From here on, nothing differs from an embedded broker.
	if err := b.EnsureTopic(ctx, "orders", topic.Config{Partitions: 4}); err != nil {
		log.Fatal(err)
	}
	p, err := b.NewProducer("orders", furrow.ProducerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	fmt.Println(p.Send(ctx, furrow.Message{Key: []byte("abc"), Value: []byte("two teas")}))
	// Output: {3 0} <nil>
}

// exampleServer stands in for "furrow serve", or for Kafka.
func exampleServer() (address string, stop func()) {
	dir, err := os.MkdirTemp("", "furrow")
	if err != nil {
		log.Fatal(err)
	}
	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		log.Fatal(err)
	}
	l, err := kafka.Listen(b, kafka.Options{Address: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	return l.Address(), func() { _ = errors.Join(l.Close(), b.Close(), os.RemoveAll(dir)) }
}
