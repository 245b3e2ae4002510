package kafka_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/kafka"
	"github.com/furrow/furrow/topic"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A Kafka client writes, and the application reads in its own process.
func ExampleListen() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "furrow"))
	defer os.RemoveAll(dir)
	broker := must(furrow.Open(dir, furrow.Options{}))
	defer broker.Close()
	if err := broker.EnsureTopic(ctx, "orders", topic.Config{}); err != nil {
		log.Fatal(err)
	}

	listener := must(kafka.Listen(broker, kafka.Options{Address: "127.0.0.1:0"}))
	defer listener.Close()

	client := must(kgo.NewClient(kgo.SeedBrokers(listener.Address())))
	defer client.Close()
	must(client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("paid")}).First())

	consumer := must(broker.NewConsumer("orders", 0, furrow.ConsumerOptions{StopAtEnd: true}))
	defer consumer.Close()
	for record, err := range consumer.Records(ctx) {
		fmt.Println(record.Offset, string(record.Value), err)
	}
	// Output: 0 paid <nil>
}

// Clients may read, and do nothing else.
func ExampleRequest() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "furrow"))
	defer os.RemoveAll(dir)
	broker := must(furrow.Open(dir, furrow.Options{}))
	defer broker.Close()
	if err := broker.EnsureTopic(ctx, "orders", topic.Config{}); err != nil {
		log.Fatal(err)
	}

	listener := must(kafka.Listen(broker, kafka.Options{
		Address: "127.0.0.1:0",
		Authorize: func(r kafka.Request) bool {
			return r.Operation == kafka.OperationDescribe || r.Operation == kafka.OperationRead
		},
	}))
	defer listener.Close()

	client := must(kgo.NewClient(kgo.SeedBrokers(listener.Address())))
	defer client.Close()
	fmt.Printf("%.26s\n", client.ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr())
	// Output: TOPIC_AUTHORIZATION_FAILED
}
