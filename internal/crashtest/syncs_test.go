package crashtest

import (
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow/internal/simfs"
)

var syncSearch = flag.Duration("crash.syncs", 0, "take out every sync in turn, and search this long at most for each one's failure")

// site is a place in the engine that syncs, with the kind of file that it syncs.
// The workload can reach one function from two lines, so the line is part of it.
type site struct {
	name string
	line int
}

// plumbing matches the functions that only pass a sync on.
var plumbing = regexp.MustCompile(`^(crashtest|simfs|filecache|vfs)\.|^segfile\.Dir\.Sync$|^store\.writeJSON`)

var (
	receiver  = strings.NewReplacer("(*", "", ")", "")
	closure   = regexp.MustCompile(`(\.func\d+|\.\d+|\[\.\.\.\]|-range\d+)+$`)
	topicPart = regexp.MustCompile(`^(/data/store/topics)/[^/]+`)
	digits    = regexp.MustCompile(`\d+`)
)

// siteOf must be called from a hook.
func siteOf(call simfs.Call) site {
	var stack [24]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for {
		frame, more := frames.Next()
		function := closure.ReplaceAllString(receiver.Replace(frame.Function[strings.LastIndex(frame.Function, "/")+1:]), "")
		if !plumbing.MatchString(function) || !more {
			path := digits.ReplaceAllString(topicPart.ReplaceAllString(filepath.ToSlash(call.Path), "$1/TOPIC"), "N")
			return site{fmt.Sprintf("%s %s", function, strings.Replace(path, storeDir, "DIR", 1)), frame.Line}
		}
	}
}

// unneeded has the syncs whose removal loses nothing that Furrow promises, and why each is there.
var unneeded = map[string]string{}

// findSites returns, for each site, the runs that reach it.
func findSites(t *testing.T, seeds uint64) map[site][]run {
	var mu sync.Mutex
	sites := map[site][]run{}
	for seed := range seeds {
		for _, failing := range []bool{false, true} {
			this := run{*firstSeed + seed, failing}
			require.NoError(t, runWorkload(t, &trial{skip: func(call simfs.Call) bool {
				mu.Lock()
				defer mu.Unlock()
				if s := siteOf(call); !slices.Contains(sites[s], this) {
					sites[s] = append(sites[s], this)
				}
				return false
			}}, this))
		}
	}
	return sites
}

// takeOut skips every sync of a site, and returns the first violation that follows.
func takeOut(t *testing.T, s site, runs []run, limit time.Duration) error {
	began := time.Now()
	for _, run := range runs {
		err := runWorkload(t, &trial{skip: func(call simfs.Call) bool { return siteOf(call) == s }}, run)
		if err != nil || time.Since(began) > limit {
			return err
		}
	}
	return nil
}

func TestTakingOutASyncIsCaught(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	seeds := uint64(2)
	if *syncSearch > 0 {
		seeds = 100
	}
	sites := findSites(t, seeds)
	tried := 0
	for _, s := range slices.SortedFunc(maps.Keys(sites), func(a, b site) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		if *syncSearch == 0 && !strings.HasPrefix(s.name, "journal.Journal.Sync ") && !strings.HasPrefix(s.name, "store.checkpoint.write ") {
			continue
		}
		tried++
		t.Run(strings.NewReplacer(" ", ":", "/", ".").Replace(s.name), func(t *testing.T) {
			if reason, found := unneeded[s.name]; found {
				t.Log("not needed:", reason)
				return
			}
			err := takeOut(t, s, sites[s], max(*syncSearch, 10*time.Second))
			require.Error(t, err, "nothing was lost without the sync at line %d, in %d runs", s.line, len(sites[s]))
			first, _, _ := strings.Cut(err.Error(), "\n")
			t.Log("caught:", first)
		})
	}
	assert.GreaterOrEqual(t, tried, 3)
}
