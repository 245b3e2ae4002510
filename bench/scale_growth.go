package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/furrow/furrow/internal/brokers"
)

// growthWorkload keeps Furrow's default, durable settings.
func growthWorkload() workload {
	return batched().with(func(w *workload) { w.durability, w.perCall = durable, maxPerCall })
}

// resumeLoad opens a store and carries on its series of values from where it ends.
func resumeLoad(dir string) (*load, error) {
	w := growthWorkload()
	s, err := openFurrow(dir, w)
	if err != nil {
		return nil, err
	}
	info, err := s.broker.DescribeTopic(context.Background(), topicName)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	l, err := newLoad(s, w)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	l.calls[0] = info.Partitions[0].End / int64(w.perCall)
	return l, nil
}

func withResumedLoad(dir string, use func(l *load) error) error {
	l, err := resumeLoad(dir)
	if err != nil {
		return err
	}
	return errors.Join(use(l), l.store.close())
}

// appendUntilKilled appends a fixed amount, prints how many messages are now acknowledged, and never closes the store.
func appendUntilKilled(dir string) error {
	l, err := resumeLoad(dir)
	if err != nil {
		return err
	}
	if err := l.fill(8 * mib); err != nil {
		return err
	}
	fmt.Println(l.messages())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// crash has another process append to the store, and kills it.
func crash(dir string) (acknowledged int64, err error) {
	writer, err := startChild("writer", dir)
	if err != nil {
		return 0, err
	}
	_, err = fmt.Fscanln(writer.output, &acknowledged)
	return acknowledged, errors.Join(err, writer.kill())
}

// stature is how a store behaves at one size. Each figure is a median.
type stature struct {
	heapBytes, appendRate   float64
	cleanOpen, crashingOpen time.Duration
}

func (o *options) timeOpening(dir string, wantMessages int64) (time.Duration, error) {
	var l *load
	elapsed, err := o.timed(func() (err error) {
		l, err = resumeLoad(dir)
		return err
	})
	if err != nil {
		return 0, err
	}
	if l.messages() != wantMessages {
		err = fmt.Errorf("reopened with %d messages, of %d acknowledged", l.messages(), wantMessages)
	}
	return elapsed, errors.Join(err, l.store.close())
}

// finishSegment appends until a new segment begins. The last segment's index is in memory, so the heap rises and
// falls with that segment's size, whatever the store's.
func finishSegment(l *load) error {
	t, err := brokers.Store(l.store.(*furrowStore).broker).Topic(topicName)
	if err != nil {
		return err
	}
	log := t.Partitions()[0].Log()
	for count := len(log.Segments()); len(log.Segments()) == count && err == nil; {
		err = l.fill(mib)
	}
	return err
}

func (o *options) statureAt(dir string, sizeBytes int64) (result stature, err error) {
	var rates []float64
	var messages int64
	if err := withResumedLoad(dir, func(l *load) error {
		if err := l.fill(sizeBytes - l.messages()*l.data.meanBytes); err != nil {
			return err
		}
		for range o.runs {
			s, err := o.profiler.measure(func() (work, error) { return l.run(o.length, l.callsFor(sizeBytes/16)) })
			if err != nil {
				return err
			}
			rates = append(rates, s.rate())
		}
		if err := finishSegment(l); err != nil {
			return err
		}
		// Reading everything first makes the heap show whatever a reader leaves behind. The checkpoint empties the
		// journal, whose messages in memory come and go whatever the store's size.
		err := errors.Join(l.check(l.store), brokers.Store(l.store.(*furrowStore).broker).Checkpoint())
		result.heapBytes, messages = liveHeapBytes(), l.messages()
		return err
	}); err != nil {
		return result, err
	}
	result.heapBytes -= liveHeapBytes() // what is left is not the store's

	var clean, crashed []time.Duration
	for range 5 * o.runs {
		elapsed, err := o.timeOpening(dir, messages)
		if err != nil {
			return result, err
		}
		clean = append(clean, elapsed)
	}
	for range o.runs {
		if messages, err = crash(dir); err != nil {
			return result, err
		}
		elapsed, err := o.timeOpening(dir, messages)
		if err != nil {
			return result, err
		}
		crashed = append(crashed, elapsed)
	}
	result.appendRate, result.cleanOpen, result.crashingOpen = quantile(rates, 0.5), quantile(clean, 0.5), quantile(crashed, 0.5)
	return result, nil
}

func growth(o *options, dir string) ([]finding, error) {
	sizeBytes := o.stored * gib
	small, err := o.statureAt(dir, int64(sizeBytes))
	if err != nil {
		return nil, err
	}
	large, err := o.statureAt(dir, int64(10*sizeBytes))
	if err != nil {
		return nil, err
	}
	compare := func(what, before, after string, worseBy float64) finding {
		what = fmt.Sprintf("%s, at %s and at %s", what, shortSize(sizeBytes), shortSize(10*sizeBytes))
		return finding{what, before + ", " + after, "at most 20% worse", worseBy <= 1.2}
	}
	durations := func(what string, before, after time.Duration) finding {
		return compare(what, shortDuration(before), shortDuration(after), after.Seconds()/before.Seconds())
	}
	return []finding{
		compare("heap", shortSize(small.heapBytes), shortSize(large.heapBytes), large.heapBytes/small.heapBytes),
		durations("reopening after Close", small.cleanOpen, large.cleanOpen),
		durations("reopening after kill -9", small.crashingOpen, large.crashingOpen),
		compare("durable appends", shortCount(small.appendRate)+"/s", shortCount(large.appendRate)+"/s", small.appendRate/large.appendRate),
	}, nil
}
