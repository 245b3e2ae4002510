package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/furrow/furrow"
)

// keyedOver sends each value asynchronously with a key of its own, and lets the default partitioner place it.
func keyedOver(partitions int) contender {
	return contender{name: fmt.Sprint(partitions, " partitions"), role: roleFurrow, open: func(dir string, w workload) (store, error) {
		s, err := openFurrow(dir, w.with(func(w *workload) { w.partitions = partitions }))
		return keyedStore{s}, err
	}}
}

type keyedStore struct{ *furrowStore }

func (s keyedStore) newAppender() (appender, error) {
	if err := s.recycleJournal(); err != nil {
		return nil, err
	}
	producer, err := s.broker.NewProducer(topicName, furrow.ProducerOptions{})
	if err != nil {
		return nil, err
	}
	s.producers = append(s.producers, producer)
	key, sent := make([]byte, 8), uint64(0)
	return func(_ int, values [][]byte) error {
		for _, value := range values {
			sent++
			binary.BigEndian.PutUint64(key, sent)
			if err := producer.SendAsync(context.Background(), furrow.Message{Key: key, Value: value}, nil); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// scan reports every message as partition 0's, since the load did not choose the partitions.
func (s keyedStore) scan(visit func(int, []byte)) error {
	return s.furrowStore.scan(func(_ int, value []byte) { visit(0, value) })
}

func keyedSends(o *options, _ string) (findings []finding, err error) {
	longer := *o
	longer.length *= 10 // a run must outlast the producer's buffer, and the journal
	for _, mode := range []struct {
		name string
		durability
		options furrow.Options
	}{
		{"durable", durable, furrow.Options{}},
		{"durable, a 256 MiB journal, 2,000 files", durable, furrow.Options{JournalBytes: 256 * mib, MaxOpenFiles: 2000}},
		{"no sync", handedToOS, furrow.Options{}},
	} {
		w := batched().with(func(w *workload) {
			w.durability, w.perCall, w.pipelined, w.anyOrder = mode.durability, maxPerCall, true, true
			w.options = mode.options
		})
		result, err := longer.runRow(appendRow("keyed", "", 0, w, keyedOver(1000), keyedOver(1)).peakingAt(300 * mib))
		if err != nil {
			return nil, err
		}
		many, one := &result.standings[0], &result.standings[1]
		findings = append(findings,
			finding{"1,000 partitions, " + mode.name, many.figure(), "2 M/s", many.median() >= 2e6},
			finding{"beside " + one.figure() + " on one partition", times(many.over(one)), "a third", many.over(one) >= 1.0/3})
	}
	return findings, nil
}

func bulkAppends(o *options, _ string) ([]finding, error) {
	w := batched().with(func(w *workload) { w.data, w.durability, w.perCall = randomValues(kib), durable, maxPerCall })
	result, err := o.runRow(appendRow("bulk", "", 0, w, embedded, rawDevice).peakingAt(750 * mib))
	if err != nil {
		return nil, err
	}
	ours, raw := result.best(roleFurrow), result.best(roleRaw)
	return []finding{
		{what: "1,000 values of 1 KiB a call", figure: shortSize(ours.median()*kib) + "/s"},
		{"beside " + shortSize(raw.median()*kib) + "/s by raw write and sync", times(ours.over(raw)), "0.5x", ours.over(raw) >= 0.5},
	}, nil
}
