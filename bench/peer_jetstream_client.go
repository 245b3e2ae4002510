package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// publishing is a way to send many messages to JetStream and learn that they are stored.
type publishing int

const (
	// ackLast asks for an acknowledgement of a call's last message alone. It is the least work that JetStream can be
	// given; that the others arrived is shown by reading them back.
	ackLast publishing = iota
	// ackEach is what the client's PublishAsync does.
	ackEach
	// fastBatch is the server's fast batch protocol, which the client library does not speak yet.
	fastBatch
)

// A buffered publisher asks for an acknowledgement once in this many messages, and stays a few of those ahead.
// With no such brake, the server drops what it cannot keep up with.
const (
	bufferedPerAck = 1000
	bufferedAcks   = 8
)

// pullMessages is how far a consumer reads ahead.
const pullMessages = 10_000

type publisher struct {
	*jetStreamStore
	inbox   string
	reply   string
	replies *nats.Subscription
	sent    int
	awaited int
	batches int
}

func (s *jetStreamStore) newAppender() (appender, error) {
	p := &publisher{jetStreamStore: s, inbox: s.connection.NewInbox()}
	p.reply = p.inbox + ".ack"
	var err error
	if p.replies, err = s.connection.SubscribeSync(p.inbox + ".>"); err != nil {
		return nil, err
	}
	s.publishers = append(s.publishers, p)
	return p.publish, nil
}

func (p *publisher) publish(partition int, values [][]byte) error {
	for i, value := range values {
		p.sent++
		m := nats.Msg{Subject: p.subjects[partition], Reply: p.replyFor(i, len(values)), Data: value}
		if err := p.connection.PublishMsg(&m); err != nil {
			return err
		}
	}
	if p.durability == buffered {
		return p.awaitAcks(bufferedAcks)
	}
	return p.awaitAcks(0)
}

// replyFor gives the reply subject of message i of a call, and counts the acknowledgements that are due.
func (p *publisher) replyFor(i, count int) string {
	last := i == count-1
	if p.durability == buffered {
		last = p.sent%bufferedPerAck == 0
	}
	if last || p.publishing == ackEach {
		p.awaited++
	} else if p.publishing == ackLast {
		return ""
	}
	if p.publishing != fastBatch {
		return p.reply
	}
	operation := "1" // append
	if last {
		operation = "2" // commit
	} else if i == 0 {
		operation = "0" // start
		p.batches++
	}
	return p.inbox + "." + strconv.Itoa(p.batches) + ".1000.fail." + strconv.Itoa(i+1) + "." + operation + ".$FI"
}

func (p *publisher) awaitAcks(leave int) error {
	for p.awaited > leave {
		reply, err := p.replies.NextMsg(patience)
		switch {
		case err != nil:
			return err
		case bytes.HasPrefix(reply.Data, []byte(`{"stream"`)):
			p.awaited--
		case !bytes.HasPrefix(reply.Data, []byte(`{"type":"ack"`)): // a fast batch's flow control
			return fmt.Errorf("JetStream refused a message: %s", reply.Data)
		}
	}
	return nil
}

func (s *jetStreamStore) flush() error {
	var sent uint64
	for _, p := range s.publishers {
		if err := p.awaitAcks(0); err != nil {
			return err
		}
		sent += uint64(p.sent)
	}
	var err error
	for stored := uint64(0); s.durability == buffered && stored < sent && err == nil; {
		stored, err = s.storedMessages()
	}
	return err
}

func (s *jetStreamStore) storedMessages() (uint64, error) {
	info, err := s.stream.Info(context.Background())
	if err != nil {
		return 0, err
	}
	return info.State.Msgs, nil
}

func partitionOfSubject(subject string) int {
	partition, _ := strconv.Atoi(strings.TrimPrefix(subject, "p.")) // a wrong one fails the check
	return partition
}

// push delivers the stream from its start through an ordered push consumer, which needs no acknowledgements and no
// pull requests, until ctx ends.
func (s *jetStreamStore) push(ctx context.Context, visit nats.MsgHandler) error {
	client, err := s.connection.JetStream()
	if err != nil {
		return err
	}
	subscription, err := client.Subscribe("p.*", visit, nats.OrderedConsumer(), nats.BindStream(streamName))
	if err != nil {
		return err
	}
	<-ctx.Done()
	return subscription.Unsubscribe()
}

func (s *jetStreamStore) scan(visit func(int, []byte)) error {
	left, err := s.storedMessages()
	if err != nil || left == 0 {
		return err
	}
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	err = s.push(ctx, func(m *nats.Msg) {
		visit(partitionOfSubject(m.Subject), m.Data)
		if left--; left == 0 {
			stop()
		}
	})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ctx.Err()
	}
	return err
}

func (s *jetStreamStore) follow(ctx context.Context, visit func([]byte)) error {
	return s.push(ctx, func(m *nats.Msg) { visit(m.Data) })
}

func (s *jetStreamStore) readAt(offset int64) ([]byte, error) {
	m, err := s.stream.GetMsg(context.Background(), uint64(offset)+1)
	if err != nil {
		return nil, err
	}
	return m.Data, nil
}

func (s *jetStreamStore) consume(ctx context.Context, member int, handle func(int, int, []byte)) error {
	config := jetstream.ConsumerConfig{Durable: "group", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1}
	ackEvery := 1
	if s.ownConsumers {
		config.Durable += strconv.Itoa(member)
		config.FilterSubject, config.AckPolicy, ackEvery = s.subjects[member], jetstream.AckAllPolicy, bufferedPerAck
	}
	consumer, err := s.stream.CreateOrUpdateConsumer(ctx, config)
	if err != nil {
		return err
	}
	var handled int
	var ackErr error
	running, err := consumer.Consume(func(m jetstream.Msg) {
		handle(member, partitionOfSubject(m.Subject()), m.Data())
		if handled++; handled%ackEvery == 0 && ackErr == nil {
			ackErr = m.Ack()
		}
	}, jetstream.PullMaxMessages(pullMessages))
	if err != nil {
		return err
	}
	<-ctx.Done()
	closed := running.Closed()
	running.Stop()
	<-closed
	return errors.Join(ackErr, s.connection.Flush())
}
