package main

import (
	"context"

	"github.com/furrow/furrow"
)

// consume uses the partition as the lane: it has one owner at a time, who handles it in order.
func (s *furrowStore) consume(ctx context.Context, _ int, handle func(int, int, []byte)) error {
	return s.broker.Consume(ctx, furrow.GroupOptions{Group: "bench", Topics: []string{topicName}},
		func(_ context.Context, r furrow.Record) error {
			handle(r.Partition, r.Partition, r.Value)
			return nil
		})
}
