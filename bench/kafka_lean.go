package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/furrow/furrow/message"
)

// byRequests drives a broker with whole Produce and Fetch requests. franz-go's producer and consumer spend more on a
// record than either broker does, and so hide the difference between them.
func byRequests(c contender) contender {
	open := c.open
	c.open = func(dir string, w workload) (store, error) {
		s, err := open(dir, w)
		if err != nil {
			return nil, err
		}
		return &requestStore{kafkaStore: s.(*kafkaStore)}, nil
	}
	return c
}

type requestStore struct {
	*kafkaStore
	clients []*kgo.Client
}

// dial makes a connection of its own, on versions that name topics.
func (s *requestStore) dial() (*kgo.Broker, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.address), kgo.MaxVersions(kversion.V2_6_0()))
	if err != nil {
		return nil, err
	}
	s.clients = append(s.clients, client)
	return client.SeedBrokers()[0], nil
}

func (s *requestStore) newAppender() (appender, error) {
	broker, err := s.dial()
	var encoder message.Encoder
	return func(_ int, values [][]byte) error {
		encoder.Reset(message.Encoding{}, 0, time.Now())
		for _, value := range values {
			if err := encoder.Add(&message.Message{Value: value}); err != nil {
				return err
			}
		}
		records, err := encoder.Finish()
		if err != nil {
			return err
		}
		request := kmsg.NewPtrProduceRequest()
		request.Acks = -1
		request.Topics = []kmsg.ProduceRequestTopic{{Topic: topicName, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}}}
		response, err := request.RequestWith(context.Background(), broker)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}, err
}

func (s *requestStore) scan(visit func(int, []byte)) error {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	end, endErr := s.endOffset(ctx)
	broker, err := s.dial()
	if err := errors.Join(endErr, err); err != nil {
		return err
	}
	var decoder message.Decoder
	records := make([]message.Record, 256)
	for offset := int64(0); offset < end; {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.FetchOffset, partition.PartitionMaxBytes = offset, mib
		request := kmsg.NewPtrFetchRequest()
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topicName, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		response, err := request.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		fetched := response.Topics[0].Partitions[0]
		decoder.Reset(fetched.RecordBatches, offset)
		for count := decoder.Fill(records); count > 0; count = decoder.Fill(records) {
			for i := range records[:count] {
				visit(0, records[i].Value)
			}
			offset = records[count-1].Offset + 1
		}
		if err := errors.Join(kerr.ErrorForCode(fetched.ErrorCode), decoder.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (s *requestStore) close() error {
	for _, client := range s.clients {
		client.Close()
	}
	return s.kafkaStore.close()
}
