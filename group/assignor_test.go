package group_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/furrow/furrow/fault"
	"github.com/furrow/furrow/group"
)

// drawGroup returns members in the order of their ids, and the topics' sizes.
func drawGroup(t *rapid.T) ([]group.Member, map[string]int) {
	names := []string{"a", "b", "c"}
	partitions := map[string]int{}
	for _, name := range names {
		partitions[name] = rapid.IntRange(1, 70).Draw(t, "partitions")
	}
	members := make([]group.Member, rapid.IntRange(1, 40).Draw(t, "members"))
	for i := range members {
		members[i] = group.Member{ID: fmt.Sprintf("m%02d", i), Topics: rapid.SliceOfN(rapid.SampledFrom(names), 1, 4).Draw(t, "topics")}
	}
	return members, partitions
}

// assignShuffled also checks that each partition has one owner, which subscribes.
func assignShuffled(t *rapid.T, a group.Assignor, members []group.Member, partitions map[string]int) group.Assignment {
	result, err := group.Assign(a, rapid.Permutation(members).Draw(t, "order"), partitions)
	require.NoError(t, err)
	return result
}

// runsOf returns each subscriber's partitions of one topic.
func runsOf(result group.Assignment, members []group.Member, name string) (runs [][]int) {
	for _, m := range members {
		if slices.Contains(m.Topics, name) {
			var run []int
			for _, p := range result[m.ID] {
				if p.Topic == name {
					run = append(run, p.Partition)
				}
			}
			runs = append(runs, run)
		}
	}
	return runs
}

func TestRangeGivesEachMemberItsBlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t)
		result := assignShuffled(t, group.Range{}, members, partitions)
		for name, count := range partitions {
			runs := runsOf(result, members, name)
			for i, run := range runs {
				block := 1
				for block*len(runs) < count {
					block++
				}
				for _, p := range run {
					require.Equal(t, i, p/block)
				}
			}
		}
	})
}

func TestEvenRangeGivesRunsInOrderWithTheLongerOnesFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t)
		result := assignShuffled(t, group.EvenRange{}, members, partitions)
		for name := range partitions {
			runs := runsOf(result, members, name)
			require.True(t, slices.IsSorted(slices.Concat(runs...)))
			for i := 1; i < len(runs); i++ {
				require.LessOrEqual(t, len(runs[i]), len(runs[i-1]))
				require.LessOrEqual(t, len(runs[0])-len(runs[i]), 1)
			}
		}
	})
}

func TestRoundRobinDealsLikeCards(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, partitions := drawGroup(t)
		want, turn := group.Assignment{}, 0
		for _, name := range []string{"a", "b", "c"} {
			reads := func(m group.Member) bool { return slices.Contains(m.Topics, name) }
			for p := 0; p < partitions[name] && slices.ContainsFunc(members, reads); turn++ {
				if m := members[turn%len(members)]; reads(m) {
					want[m.ID] = append(want[m.ID], group.Partition{Topic: name, Partition: p})
					p++
				}
			}
		}
		require.Equal(t, want, assignShuffled(t, group.RoundRobin{}, members, partitions))
	})
}

type assignorFunc func([]group.Member, map[string]int) (group.Assignment, error)

func (assignorFunc) Name() string { return "mine" }

func (f assignorFunc) Assign(members []group.Member, partitions map[string]int) (group.Assignment, error) {
	return f(members, partitions)
}

func TestAssignRefusesAFlawedAssignment(t *testing.T) {
	members := []group.Member{{ID: "a", Topics: []string{"t"}}, {ID: "b", Topics: []string{"t"}}, {ID: "c", Topics: []string{"gone"}}}
	assign := func(f assignorFunc) error {
		_, err := group.Assign(f, members, map[string]int{"t": 1, "unread": 1})
		return err
	}
	only := []group.Partition{{Topic: "t"}}
	for text, result := range map[string]group.Assignment{
		`to both "a" and "b"`:                {"a": only, "b": only},
		`topic "t" partition 0 to no member`: nil,
		`to "c", which is no member that`:    {"c": only},
		`to "z", which is no member that`:    {"z": only},
		`partition 1, which does not exist`:  {"a": {{Topic: "t", Partition: 1}}},
	} {
		err := assign(func(_ []group.Member, partitions map[string]int) (group.Assignment, error) {
			clear(partitions)
			return result, nil
		})
		require.ErrorIs(t, err, fault.ErrInvalid)
		require.ErrorContains(t, err, text)
	}
	own := errors.New("no")
	require.ErrorIs(t, assign(func([]group.Member, map[string]int) (group.Assignment, error) { return nil, own }), own)
	require.ErrorContains(t, assign(func([]group.Member, map[string]int) (group.Assignment, error) { panic("oops") }), `assignor "mine"`)
}

func TestNames(t *testing.T) {
	for _, name := range []string{"a", "two words", "a/b", "größe", strings.Repeat("x", group.MaxNameBytes)} {
		require.NoError(t, group.CheckName(name))
	}
	for _, name := range []string{"", " a", "a ", "a\r", "\ufeffa", "\x1b[0m", "\xff", strings.Repeat("x", group.MaxNameBytes+1)} {
		require.ErrorIs(t, group.CheckName(name), fault.ErrInvalid, "%q", name)
	}
}
