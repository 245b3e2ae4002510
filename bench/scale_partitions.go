package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

func manyPartitions(o *options, dir string) (findings []finding, err error) {
	const partitions, descriptorLimit = 10_000, 256
	restore, err := limitDescriptors(descriptorLimit)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, restore()) }()

	w := batched().with(func(w *workload) { w.durability, w.partitions = durable, partitions })
	empty, err := emptyBrokerFootprint(dir)
	if err != nil {
		return nil, err
	}
	var s *furrowStore
	open := func() (err error) {
		s, err = openFurrow(dir, w)
		return err
	}
	// What grows with the partitions shows in hundreds. A few goroutines are the broker's, and the descriptors its cache.
	idle := func(when string) error {
		now, err := takeFootprint()
		heapBytes := (now.heapBytes - empty.heapBytes) / partitions
		goroutines, descriptors := now.goroutines-empty.goroutines, now.descriptors-empty.descriptors
		findings = append(findings,
			finding{"heap for each partition, " + when, shortSize(heapBytes), "under 8 KiB", heapBytes < 8*kib},
			finding{"goroutines added by all of them, " + when, fmt.Sprint(goroutines), "under 10", goroutines < 10},
			finding{"descriptors added by all of them, " + when, fmt.Sprint(descriptors), "under 256", descriptors < descriptorLimit})
		return err
	}

	creating, err := o.timed(open)
	if err != nil {
		return nil, err
	}
	writing, err := o.timed(func() error { return sendToEachPartition(s) })
	findings = append(findings,
		finding{"creating 10,000 and storing a message in each", shortDuration(creating + writing), "under 10 s", creating+writing < 10*time.Second})
	err = errors.Join(err, idle("once written"))
	closing, closeErr := o.timed(s.close)
	if err := errors.Join(err, closeErr); err != nil {
		return nil, err
	}

	reopening, err := o.timed(open)
	if err != nil {
		return nil, err
	}
	findings = append(findings,
		finding{what: "closing", figure: shortDuration(closing)},
		finding{"reopening", shortDuration(reopening), "under 1 s", reopening < time.Second})
	err = errors.Join(idle("once reopened"), checkEachPartition(s), s.close())
	return findings, err
}

func emptyBrokerFootprint(dir string) (footprint, error) {
	broker, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return footprint{}, err
	}
	empty, err := takeFootprint()
	return empty, errors.Join(err, broker.Close())
}

// inTurn is round robin that is sure to begin at partition 0.
func inTurn() topic.Partitioner {
	sent := -1
	return topic.PartitionerFunc(func(_ furrow.Message, partitions int) (int, error) {
		sent++
		return sent % partitions, nil
	})
}

// sendToEachPartition stores the corpus's nth value in partition n.
func sendToEachPartition(s *furrowStore) error {
	producer, err := s.broker.NewProducer(topicName, furrow.ProducerOptions{Partitioner: inTurn()})
	if err != nil {
		return err
	}
	messages := make([]furrow.Message, s.partitions)
	for i := range messages {
		messages[i].Value = s.data.value(int64(i))
	}
	return errors.Join(producer.SendBatch(context.Background(), messages, nil), producer.Close())
}

func checkEachPartition(s *furrowStore) error {
	var got, want digest
	for partition := range s.partitions {
		want.add(partition, s.data.value(int64(partition)))
	}
	if err := s.scan(got.add); err != nil {
		return err
	}
	return got.mustBe(want)
}
