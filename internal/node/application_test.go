package node_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/remote"
)

// startApplication adds a real producer and group to a simulation. They speak
// Kafka's protocol from a host of their own, and must find the leaders and the
// coordinator by themselves. The result waits for the group to handle all that
// the producer had acknowledged.
func (s *simulation) startApplication(ctx context.Context) (finish func() error) {
	var addresses []string
	for _, id := range s.ids() {
		addresses = append(addresses, clientAddress(id))
	}
	socket := s.network.Start("application")
	broker, err := remote.Dial(ctx, addresses, remote.Options{
		Dial:    func(ctx context.Context, _, address string) (net.Conn, error) { return socket.Dial(ctx, address) },
		Timeout: []time.Duration{2 * time.Second, 30 * time.Second}[s.random.IntN(2)], // the first gives up on messages in doubt
	})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = broker.Close() })
	producer, err := broker.NewProducer(simulatedTopic, furrow.ProducerOptions{})
	require.NoError(s.t, err)

	// franz-go holds a mutex while it asks for its producer id, and a goroutine
	// that waits for a mutex stops the fake clock. So it asks before any fault.
	_, err = producer.Send(ctx, furrow.Message{Value: []byte("application starts")})
	require.NoError(s.t, err)

	var acknowledged, handled sync.Map
	s.every(ctx, 2, 200*time.Millisecond, func(random *rand.Rand) {
		value := fmt.Sprint("application ", random.Uint64())
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if at, err := producer.Send(ctx, furrow.Message{Key: []byte(value), Value: []byte(value)}); err == nil {
			s.histories[at.Partition].acknowledge(at.Offset, value)
			acknowledged.Store(value, true)
		}
	})
	consuming, stop := context.WithCancel(context.Background())
	s.t.Cleanup(stop)
	var member sync.WaitGroup
	member.Go(func() {
		// An outage that outlasts the client's timeout ends Consume, and the
		// application calls it again.
		for ; consuming.Err() == nil; time.Sleep(100 * time.Millisecond) {
			err := broker.Consume(consuming, furrow.GroupOptions{Group: "g", Topics: []string{simulatedTopic}},
				func(_ context.Context, r furrow.Record) error {
					s.histories[r.Partition].consume(r.Offset, string(r.Value))
					handled.Store(string(r.Value), true)
					return nil
				})
			s.logger.Info("the group's member has stopped", "error", err)
			if errors.Is(err, furrow.ErrOutOfRange) || errors.Is(err, furrow.ErrUnknownTopic) {
				s.histories[0].fail(fmt.Errorf("the group: %w", err))
			}
		}
	})
	return func() error {
		defer func() { stop(); member.Wait(); _ = broker.Close() }()
		return within(time.Minute, func() error {
			for value := range acknowledged.Range {
				if _, found := handled.Load(value); !found {
					return fmt.Errorf("the group never got %q", value)
				}
			}
			return nil
		})
	}
}
