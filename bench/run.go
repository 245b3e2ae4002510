package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// runRow gives every chosen contender its runs, in turns. The order rotates, so that nobody always follows the same rival.
func (o *options) runRow(r row) (result rowResult, err error) {
	dir, err := os.MkdirTemp(o.dir, r.id+"-")
	if err != nil {
		return result, err
	}
	result.row = r
	var trials []trial
	defer func() {
		for i, t := range trials {
			err = errors.Join(err, result.blame(i, t.finish()))
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()

	for _, c := range r.contenders {
		if !o.wants(c) {
			continue
		}
		result.standings = append(result.standings, standing{contender: c, latency: r.latency})
		e, err := o.enter(r, c, dir)
		if err != nil {
			return result, err
		}
		t, err := r.method(e)
		if err != nil {
			return result, result.blame(len(trials), err)
		}
		trials = append(trials, t)
	}
	for run := range o.runs {
		for turn := range trials {
			i := (run + turn) % len(trials)
			s, err := trials[i].sample()
			if err != nil {
				return result, result.blame(i, err)
			}
			result.standings[i].samples = append(result.standings[i].samples, s)
		}
	}
	return result, nil
}

func (r rowResult) blame(i int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, %s: %w", r.id, r.standings[i].name, err)
}

func (o *options) wants(c contender) bool {
	if c.variant && !o.variants {
		return false
	}
	return len(o.contenders) == 0 || slices.ContainsFunc(o.contenders, c.isCalled)
}

// isCalled accepts the contender's whole name, or its library's.
func (c contender) isCalled(name string) bool {
	library := c.name[:strings.IndexAny(c.name+"/", "/+")]
	return strings.EqualFold(name, c.name) || strings.EqualFold(name, library)
}

func (o *options) enter(r row, c contender, parent string) (e entry, err error) {
	e = entry{contender: c, workload: r.workload, length: o.length, storedBytes: int64(float64(r.storedBytes) * o.stored)}
	e.budgetBytes = min(int64(float64(r.peakBytesPerSecond)*o.length.Seconds()), maxBudgetBytes)
	switch c.role {
	case roleFurrow:
		e.profiler = o.profiler
	case roleRaw:
		e.workload = e.asOneWriter()
	case rolePeer, roleAside:
	}
	e.dir, err = os.MkdirTemp(parent, "")
	return e, err
}

// maxBudgetBytes keeps a long run within the page cache, and tidwall's segment within the heap.
const maxBudgetBytes = 2 * gib

func (o *options) runRows(rows []row) (results []rowResult, err error) {
	defer runtime.KeepAlive(warmHeap())
	for _, r := range rows {
		start := time.Now()
		result, err := o.runRow(r)
		if err != nil {
			return results, err
		}
		if len(result.standings) > 0 {
			results = append(results, result)
			fmt.Fprintf(o.progress, "%-10s %s (%.1f s)\n", r.id, result.brief(), time.Since(start).Seconds())
		}
	}
	return results, nil
}
