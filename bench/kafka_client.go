package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const topicName = "bench"

// kfakeBroker is franz-go's own broker, with its data in a folder.
var kfakeBroker = contender{name: "kfake", open: func(dir string, w workload) (store, error) {
	options := []kfake.Opt{kfake.NumBrokers(1), kfake.DataDir(dir), kfake.SeedTopics(1, topicName)}
	if w.durability == durable {
		options = append(options, kfake.SyncWrites())
	}
	broker, err := kfake.NewCluster(options...)
	if err != nil {
		return nil, err
	}
	return dialKafka(broker.ListenAddrs()[0], func() error { broker.Close(); return nil })
}}

// A kafkaStore is franz-go's client on one partition of any broker: idempotent, acks -1, without compression.
// Its appends are asynchronous, as a Kafka producer's are, and count only once flush has seen them acknowledged.
type kafkaStore struct {
	address    string
	producer   *kgo.Client
	stopBroker func() error
	failure    atomic.Pointer[error]
}

func dialKafka(address string, stopBroker func() error) (store, error) {
	producer, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.DefaultProduceTopic(topicName),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(50_000), // enough to keep five full requests in flight
	)
	if err != nil {
		return nil, errors.Join(err, stopBroker())
	}
	return &kafkaStore{address: address, producer: producer, stopBroker: stopBroker}, nil
}

func (s *kafkaStore) newAppender() (appender, error) {
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			failure := err // so that only a failure allocates
			s.failure.CompareAndSwap(nil, &failure)
		}
	}
	return func(_ int, values [][]byte) error {
		records := make([]kgo.Record, len(values))
		for i, value := range values {
			records[i].Value = value
			s.producer.Produce(context.Background(), &records[i], acknowledged)
		}
		return nil
	}, nil
}

func (s *kafkaStore) flush() error {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	err := s.producer.Flush(ctx)
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

func (s *kafkaStore) endOffset(ctx context.Context) (int64, error) {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = -1 // the end
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topicName, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, s.producer)
	if err != nil {
		return 0, err
	}
	return response.Topics[0].Partitions[0].Offset, nil
}

func (s *kafkaStore) scan(visit func(int, []byte)) error {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	left, err := s.endOffset(ctx)
	if err != nil {
		return err
	}
	consumer, err := kgo.NewClient(
		kgo.SeedBrokers(s.address),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topicName: {0: kgo.NewOffset().At(0)}}),
		kgo.DisableFetchSessions(), // or closing waits for the broker to end one
	)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for left > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) {
			visit(0, r.Value)
			left--
		})
	}
	return nil
}

func (s *kafkaStore) close() error {
	s.producer.Close()
	return s.stopBroker()
}
