package main

import (
	"slices"
	"strings"
	"time"
)

// A standing is one contender's samples in one row.
type standing struct {
	contender
	latency bool
	samples []sample
}

func (s *standing) each(figure func(sample) float64) (figures []float64) {
	for _, one := range s.samples {
		figures = append(figures, figure(one))
	}
	return figures
}

// figures gives each run's messages a second or, in a latency row, its median time in seconds.
func (s *standing) figures() []float64 {
	if s.latency {
		return s.each(func(one sample) float64 { return quantile(one.latencies, 0.5).Seconds() })
	}
	return s.each(sample.rate)
}

func (s *standing) median() float64 { return quantile(s.figures(), 0.5) }

// spread is the distance from the worst run to the best, as a share of the median.
func (s *standing) spread() float64 {
	figures := s.figures()
	return (slices.Max(figures) - slices.Min(figures)) / s.median()
}

// p99 is over the calls of all runs, and 0 where calls were not timed.
func (s *standing) p99() time.Duration {
	var all []time.Duration
	for _, one := range s.samples {
		all = append(all, one.latencies...)
	}
	return quantile(all, 0.99)
}

func (s *standing) allocationsEach() float64 {
	return quantile(s.each(func(one sample) float64 { return float64(one.allocations) / float64(one.messages) }), 0.5)
}

func (s *standing) diskBytesEach() float64 {
	return quantile(s.each(func(one sample) float64 { return one.diskBytes }), 0.5)
}

// over says how many times faster s is than other, and 0 if either did not run.
func (s *standing) over(other *standing) float64 {
	switch {
	case s == nil || other == nil:
		return 0
	case s.latency:
		return other.median() / s.median()
	}
	return s.median() / other.median()
}

type rowResult struct {
	row
	standings []standing
}

// best gives the fastest contender in a role, or nil.
func (r rowResult) best(wanted role) (best *standing) {
	for i := range r.standings {
		if s := &r.standings[i]; s.role == wanted && (best == nil || s.over(best) > 1) {
			best = s
		}
	}
	return best
}

// ratio says how many times faster Furrow is than the best peer.
func (r rowResult) ratio() float64 { return r.best(roleFurrow).over(r.best(rolePeer)) }

func (r rowResult) verdict() string {
	if r.target == 0 || r.ratio() == 0 {
		return ""
	}
	return yesOrNo(r.ratio() >= r.target)
}

func yesOrNo(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func (r rowResult) brief() string {
	var parts []string
	for i := range r.standings {
		parts = append(parts, r.standings[i].name+" "+r.standings[i].figure())
	}
	return strings.Join(parts, ", ")
}
