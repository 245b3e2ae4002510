package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

// The soak sends a steady 20,000 durable messages a second to each of two topics: one kept to a size, one compacted.
const (
	soakTick    = 10 * time.Millisecond
	soakPerTick = 200
	soakKeys    = 10_000
	// Readings are at most a second apart, or they would miss the peaks between checkpoints.
	soakReadings = 60
	soakInterval = time.Second
)

// soak lets a third of its time pass, then sets the peaks of the last third against those of the middle one.
func soak(o *options, dir string) (_ []finding, err error) {
	broker, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, broker.Close()) }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := errors.Join(
		broker.CreateTopic(ctx, "events", topic.Config{Partitions: 4, SegmentBytes: mib, RetentionBytes: 8 * mib}),
		broker.CreateTopic(ctx, "state", topic.Config{Partitions: 4, SegmentBytes: mib, Compact: true}),
	); err != nil {
		return nil, err
	}

	var sent, handled atomic.Int64
	var finished atomic.Bool
	var senders errgroup.Group
	members, ctx := errgroup.WithContext(ctx)
	senders.Go(func() error { return sendSteadily(broker, "events", &finished, &sent) })
	senders.Go(func() error { return sendSteadily(broker, "state", &finished, new(atomic.Int64)) })
	for member := range 3 {
		stay := time.Duration(member+2) * time.Second
		members.Go(func() error { return comeAndGo(ctx, broker, "events", stay, &handled) })
		members.Go(func() error { return comeAndGo(ctx, broker, "state", stay, new(atomic.Int64)) })
	}

	var heap, descriptors, disk []float64
	count := max(soakReadings, int(o.soak/soakInterval))
	for len(heap) < count && err == nil && ctx.Err() == nil {
		time.Sleep(o.soak / time.Duration(count))
		now, footprintErr := takeFootprint()
		diskBytes, diskErr := diskUsage(dir)
		heap, descriptors, disk = append(heap, now.heapBytes), append(descriptors, float64(now.descriptors)), append(disk, float64(diskBytes))
		err = errors.Join(footprintErr, diskErr)
	}
	finished.Store(true)
	err = errors.Join(err, senders.Wait(),
		eventually("the group to catch up", func() bool { return handled.Load() >= sent.Load() || ctx.Err() != nil }))
	stop()
	if err := errors.Join(err, members.Wait()); err != nil {
		return nil, err
	}

	flat := func(what string, readings []float64, show func(float64) string) finding {
		third := count / 3
		middle, last := slices.Max(readings[third:2*third]), slices.Max(readings[2*third:])
		what = fmt.Sprintf("peak %s in the middle and the last third of %s", what, o.soak)
		return finding{what, show(middle) + ", " + show(last), "at most 20% more", last <= 1.2*middle}
	}
	return []finding{
		flat("heap", heap, shortSize),
		flat("descriptors", descriptors, func(count float64) string { return fmt.Sprint(count) }),
		flat("disk", disk, shortSize),
		{"messages handled, of those sent", fmt.Sprintf("%d of %d", handled.Load(), sent.Load()), "each once", handled.Load() == sent.Load()},
	}, nil
}

func sendSteadily(broker *furrow.Broker, name string, finished *atomic.Bool, sent *atomic.Int64) error {
	producer, err := broker.NewProducer(name, furrow.ProducerOptions{})
	if err != nil {
		return err
	}
	data, messages := randomValues(100), make([]furrow.Message, soakPerTick)
	ticker := time.NewTicker(soakTick)
	defer ticker.Stop()
	for ; err == nil && !finished.Load(); <-ticker.C {
		for i := range messages {
			number := sent.Add(1)
			messages[i].Key = binary.BigEndian.AppendUint64(messages[i].Key[:0], uint64(number%soakKeys))
			messages[i].Value = data.value(number)
		}
		err = producer.SendBatch(context.Background(), messages, nil)
	}
	return errors.Join(err, producer.Close())
}

// comeAndGo is a member that leaves its group and joins again, so that the group keeps rebalancing.
func comeAndGo(ctx context.Context, broker *furrow.Broker, name string, stay time.Duration, handled *atomic.Int64) (err error) {
	for err == nil && ctx.Err() == nil {
		visit, leave := context.WithTimeout(ctx, stay)
		err = broker.Consume(visit, furrow.GroupOptions{Group: name + "-readers", Topics: []string{name}},
			func(context.Context, furrow.Record) error {
				handled.Add(1)
				return nil
			})
		leave()
	}
	return err
}
