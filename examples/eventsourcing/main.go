// Command eventsourcing keeps a bank's history as events, and each account's
// balance in a compacted topic. A balance is stored in one atomic step with the
// offset of the event that led to it, so no event counts twice or not at all, and
// a restart loads the balances without replaying the history.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/topic"
)

// An event's key is an account, and its value an amount or closed.
const closed = "closed"

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "eventsourcing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, events := range [][][2]string{
		{{"ada", "+100"}, {"grace", "+50"}, {"ada", "-30"}, {"ken", "+5"}},
		{{"grace", "+25"}, {"ken", closed}},
		nil,
	} {
		if err := oneDay(ctx, dir, events, out); err != nil {
			return err
		}
	}
	return nil
}

// oneDay starts the service, records some events, applies them and stops.
func oneDay(ctx context.Context, dir string, events [][2]string, out io.Writer) (err error) {
	b, err := furrow.Open(dir, furrow.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := errors.Join(
		b.EnsureTopic(ctx, "events", topic.Config{}),
		b.EnsureTopic(ctx, "balances", topic.Config{Compact: true}),
	); err != nil {
		return err
	}
	balances, records, err := load(ctx, b)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "loaded %v from %d records\n", balances, records)
	if len(events) == 0 {
		return nil
	}

	var w furrow.AtomicWrite
	for _, e := range events {
		w.Add("events", furrow.Message{Key: []byte(e[0]), Value: []byte(e[1])})
	}
	positions, err := b.WriteAtomic(ctx, &w)
	if err != nil {
		return err
	}
	if err := project(ctx, b, balances, positions[len(positions)-1].Offset, out); err != nil {
		return err
	}
	// Compaction runs by itself once it is worth the work. Here it is asked for.
	return b.Compact(ctx, "balances")
}

// load reads the latest balance of each account.
func load(ctx context.Context, b *furrow.Broker) (balances map[string]int, records int, err error) {
	c, err := b.NewConsumer("balances", 0, furrow.ConsumerOptions{StopAtEnd: true})
	if err != nil {
		return nil, 0, err
	}
	defer c.Close()
	balances = map[string]int{}
	for r, err := range c.Records(ctx) {
		if err != nil {
			return nil, 0, err
		}
		records++
		if r.Value == nil {
			delete(balances, string(r.Key))
		} else if balances[string(r.Key)], err = strconv.Atoi(string(r.Value)); err != nil {
			return nil, 0, err
		}
	}
	return balances, records, nil
}

// project applies events as far as the offset last. A service would go on for ever.
//
// The map is safe to keep across calls because the topic has one partition and
// the group one member. With more, load a partition's state in OnAssigned.
func project(ctx context.Context, b *furrow.Broker, balances map[string]int, last int64, out io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	options := furrow.GroupOptions{Group: "balances", Topics: []string{"events"}}
	return b.Transform(ctx, options, func(_ context.Context, r furrow.Record, w *furrow.AtomicWrite) error {
		if r.Offset == last {
			stop()
		}
		account := string(r.Key)
		fmt.Fprintf(out, "  event %d: %s %s\n", r.Offset, account, r.Value)
		if string(r.Value) == closed {
			delete(balances, account)
			w.Add("balances", furrow.Message{Key: r.Key}) // a null value deletes the key
			return nil
		}
		amount, err := strconv.Atoi(string(r.Value))
		if err != nil {
			return err
		}
		balances[account] += amount
		w.Add("balances", furrow.Message{Key: r.Key, Value: []byte(strconv.Itoa(balances[account]))})
		return nil
	})
}
