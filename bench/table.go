package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// summaryTable has a line for each row in which Furrow ran.
func summaryTable(results []rowResult) string {
	lines := [][]string{{
		"row", "workload", "Furrow", "spread", "p99", "allocs", "disk", "best peer", "ratio", "target", "met", "of raw",
	}}
	for _, r := range results {
		ours := r.best(roleFurrow)
		if ours == nil {
			continue
		}
		var rival, target string
		if peer := r.best(rolePeer); peer != nil {
			rival = peer.name + " " + peer.figure()
		}
		if r.target > 0 {
			target = fmt.Sprintf("%gx", r.target)
		}
		lines = append(lines, slices.Concat([]string{r.id, r.title}, ours.cells(),
			[]string{rival, times(r.ratio()), target, r.verdict(), times(ours.over(r.best(roleRaw)))}))
	}
	return markdownTable(lines)
}

// detailTable has a line for each contender of each row.
func detailTable(results []rowResult) string {
	lines := [][]string{{"row", "contender", "median", "spread", "p99", "allocs", "disk", "Furrow's ratio to it"}}
	for _, r := range results {
		for i := range r.standings {
			s := &r.standings[i]
			name, ratio := s.name, times(r.best(roleFurrow).over(s))
			if s.role == roleAside {
				name += " (aside)"
			}
			if s.role == roleFurrow {
				ratio = ""
			}
			lines = append(lines, slices.Concat([]string{r.id, name}, s.cells(), []string{ratio}))
		}
	}
	return markdownTable(lines)
}

func (s *standing) figure() string {
	if s.latency {
		return shortDuration(time.Duration(s.median() * float64(time.Second)))
	}
	return shortCount(s.median()) + "/s"
}

func (s *standing) cells() []string {
	var p99, disk string
	if slowest := s.p99(); slowest > 0 {
		p99 = shortDuration(slowest)
	}
	if each := s.diskBytesEach(); each > 0 {
		disk = fmt.Sprintf("%.0f B", each)
	}
	return []string{s.figure(), fmt.Sprintf("%.0f%%", 100*s.spread()), p99, fmt.Sprintf("%.2f", s.allocationsEach()), disk}
}

// markdownTable pads its columns, so that it also reads well in a terminal. The first line is the heading.
func markdownTable(lines [][]string) string {
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var table strings.Builder
	for _, line := range slices.Insert(lines, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(&table, "| %-*s ", widths[i], cell)
		}
		table.WriteString("|\n")
	}
	return table.String()
}

// times rounds down, so that a missed target never prints as its own figure.
func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100)
}

// scaled prints three significant digits, in the largest of units that fits. Each unit is step times the one before.
func scaled(value, step float64, units ...string) string {
	for len(units) > 1 && math.Abs(value) >= step {
		value, units = value/step, units[1:]
	}
	decimals := 0
	if math.Abs(value) < 10 {
		decimals = 2
	} else if math.Abs(value) < 100 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + units[0]
}

func shortCount(count float64) string { return scaled(count, 1000, "", " k", " M") }

func shortDuration(d time.Duration) string {
	return scaled(float64(d), 1000, " ns", " µs", " ms", " s")
}

func shortSize(sizeBytes float64) string { return scaled(sizeBytes, kib, " B", " KiB", " MiB", " GiB") }

// shortBytes names a round size, for use in a name.
func shortBytes(sizeBytes int) string {
	switch {
	case sizeBytes >= gib:
		return fmt.Sprintf("%dGiB", sizeBytes/gib)
	case sizeBytes >= mib:
		return fmt.Sprintf("%dMiB", sizeBytes/mib)
	}
	return fmt.Sprintf("%dKiB", sizeBytes/kib)
}
